"""Half the spectrum of a real row, in the order in which the four-step algorithm gives and takes it.

With a length of `first * second`, frequency `k2 * first + k1` lies at [k2, k1], for k1 up to `first // 2`. Where that
is above the middle, the *folded* spectrum holds its mirror image below. So it is only a gather of the sorted half, and
pointwise ops work on it as they are.
"""

import numpy as np

from hlotool.ir import Builder, Node
from hlotool.kernels.description import DTYPES

Factors = tuple[int, int]  # the second is even


def folded(build: Builder, x: Node, factors: Factors) -> Node:
    """Of a sorted last axis."""
    (first, second), axis = factors, len(x.shape) - 1
    half = first * second // 2
    sides = build.slice(x, {axis: (0, half, 1)}), build.reverse(build.slice(x, {axis: (1, half + 1, 1)}), (axis,))
    grids = (build.reshape(side, (*x.shape[:-1], second // 2, first)) for side in sides)
    both = build.concatenate([build.slice(grid, {axis + 1: (0, first // 2 + 1, 1)}) for grid in grids], axis)
    return build.reshape(both, (*x.shape[:-1], -1))


def unfolded(build: Builder, x: Node, factors: Factors) -> Node:
    (first, second), batch, axis = factors, x.shape[:-1], len(x.shape) - 1
    grid, half = build.reshape(x, (*batch, second, -1)), second // 2
    lower = build.slice(grid, {axis: (0, half, 1)})
    upper = build.slice(grid, {axis: (half, second, 1), axis + 1: (1, (first + 1) // 2, 1)})
    middle = build.slice(grid, {axis: (half, half + 1, 1), axis + 1: (0, 1, 1)})
    below = build.concatenate([lower, build.reverse(upper, (axis, axis + 1))], axis + 1)
    return build.concatenate([build.reshape(part, (*batch, -1)) for part in (below, middle)], axis)


def mirrored_above(build: Builder, grid: Node) -> Node:
    """Goes between the frequencies themselves and the folded spectrum, as [k2, k1]. The edge bins become real."""
    *_, rows, columns = grid.shape
    element, axis = grid.type.real_element, len(grid.shape) - 2
    signs = build.array(np.where(np.arange(rows) < rows // 2, 1, -1).astype(DTYPES[element]), element)
    imaginary = build.pointwise("imag", grid, element=element)
    imaginary = build.pointwise("multiply", imaginary, build.broadcast(signs, grid.shape, (axis,)))
    marks = (np.arange(rows) % (rows // 2), axis), (np.arange(columns), axis + 1)
    down, across = (build.broadcast(build.integers(x.astype(np.int32)), grid.shape, (along,)) for x, along in marks)
    is_edge = build.compare("EQ", build.pointwise("add", down, across), build.full(0, down.type))
    imaginary = build.pointwise("select", is_edge, build.full(0, imaginary.type), imaginary)
    return build.pointwise("complex", build.real(grid), imaginary, element=grid.type.element)
