"""Roots of unity as arrays of the program. A large one is a product of constants that grow as its square root."""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from hlotool.ir import Builder, Node
from hlotool.kernels.butterflies import roots
from hlotool.kernels.description import DTYPES

LARGEST_CONSTANT = 1 << 15  # elements

Table = tuple[Node, Node]
"""Real and imaginary parts, which a CPU's kernels then need not separate."""


def constant(build: Builder, parts: np.ndarray, element: str) -> Table:
    """Of NumPy's numbers, with their two parts along the last axis."""
    real, imaginary = (build.array(parts[..., part].astype(DTYPES[element]), element) for part in (0, 1))
    return real, imaginary


def spread(build: Builder, table: Table, shape: Sequence[int], axes: Sequence[int]) -> Node:
    real, imaginary = (build.broadcast(part, tuple(shape), axes) for part in table)
    return build.pointwise("complex", real, imaginary, element=f"complex<{real.type.element}>")


def times(build: Builder, z: Node, table: Table, axes: Sequence[int]) -> Node:
    return build.pointwise("multiply", z, spread(build, table, z.shape, axes))


def powers(build: Builder, shape: tuple[int, int], step: int, length: int, element: str) -> Table:
    """exp(-2πi · step · row · column / length)."""
    (rows, columns), minor = shape, isqrt(max(shape))
    if rows * columns <= LARGEST_CONSTANT:
        return constant(build, roots(np.outer(range(rows), np.arange(columns) * step), length), element)
    if rows < columns:
        real, imaginary = (build.transpose(x, (1, 0)) for x in powers(build, (columns, rows), step, length, element))
        return real, imaginary
    split = (major := -(-rows // minor), minor, columns)
    high, low = (
        powers(build, (n, columns), step * unit % length, length, "f64") for n, unit in ((major, minor), (minor, 1))
    )
    real, imaginary = (
        build.slice(build.reshape(part, (-1, columns)), {0: (0, rows, 1)})
        for part in product(build, split, [(high, (0, 2)), (low, (1, 2))], element)
    )
    return real, imaginary


def product(
    build: Builder, shape: tuple[int, ...], factors: Sequence[tuple[Table, Sequence[int]]], element: str
) -> Table:
    """Of tables in double precision, each with its axes. It is rounded once."""
    (a, b), *others = ([build.broadcast(part, shape, axes) for part in table] for table, axes in factors)
    for c, d in others:
        ac, bd, ad, bc = (build.pointwise("multiply", *pair) for pair in ((a, c), (b, d), (a, d), (b, c)))
        a, b = build.pointwise("subtract", ac, bd), build.pointwise("add", ad, bc)
    real, imaginary = (x if element == "f64" else build.pointwise("convert", x, element=element) for x in (a, b))
    return real, imaginary
