"""Computes a transform as a product with a constant matrix, where few of its inputs or outputs matter.

An FFT cancels a large mean, or any other regular pattern, exactly in its first passes. A product would leave that
pattern's rounding in every frequency. So it runs in double precision, and only for single-precision data.
"""

from math import log2

import numpy as np
from jaxlib.mlir import ir

from hlotool.ir import Builder, Graph, Kind, New, Node, ValueType, rebuild
from hlotool.ir.graph import DotAxes
from hlotool.kernels import lengths as kernel_lengths
from hlotool.layout import digits
from hlotool.layout.intervals import Intervals
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common import Context, of_kind, rewrite
from hlotool.rewrite.indexing.compose import composed
from hlotool.rewrite.indexing.selection import Selection
from hlotool.rewrite.memory import masks

_MOST_RANGES = 2
_LONGEST_SUM = 1024  # terms
_MOST_ENTRIES = 1 << 17  # of the matrix, which becomes a constant
_FEWEST_ROWS = 64


@rewrite("DFT as product", needs=[Kind.FFT], suits="product_speedup", adds_views=True)
def transform_by_matrices(graph: Graph, context: Context) -> Graph:
    """Computes a short or heavily truncated transform as a matrix product."""
    ffts = [fft for fft in of_kind(graph, Kind.FFT) if _is_left_to_xla(fft, context)]
    if not ffts:
        return graph
    nonzero = masks.nonzero(graph)
    read = masks.read(graph, nonzero)

    def multiply(build: Builder, fft: Node, new: New) -> Node | None:
        (x,), (length,), (axis,) = fft.operands, fft.transform.lengths, fft.axes
        inputs, outputs = _kept(x, nonzero), _kept(fft, read)
        entries = inputs.length * (1 + x.type.is_complex) * outputs.length * (1 + fft.type.is_complex)
        fft_flops = (2.5 if "R" in fft.transform.type else 5) * length * _passes(length)
        if 2 * entries > fft_flops * (context.target.product_speedup or 0):
            return None
        if entries > _MOST_ENTRIES or inputs.length > _LONGEST_SUM:
            return None
        context.fire(f"a product with a {inputs.length} × {outputs.length} matrix, for length {length}", fft)
        matrix = _matrix(fft.transform.type, length, inputs.table(), outputs.table())
        rows = Selection.of(new(x), {axis: inputs}).written(build)
        result = _product(build, rows, matrix, fft.type)
        back = outputs.inverse(fft.shape[axis])
        assert back is not None
        return Selection.of(result, {axis: back}, build.scalar(0, fft.type.element)).written(build)

    result = rebuild(graph, multiply, ffts)
    return graph if result is graph else composed(result)


def _is_left_to_xla(fft: Node, context: Context) -> bool:
    """A generated kernel is faster than either."""
    if len(fft.axes) > 1 or not fft.type.real_element == fft.operands[0].type.real_element == "f32":
        return False
    has_kernel = context.has_kernels and kernel_lengths.supports(fft.transform.lengths[0])
    is_large = context.target.is_worth_respelling(fft.type.bytes, fft.operands[0].type.bytes)
    return is_large and not has_kernel and fft.type.size >= _FEWEST_ROWS * fft.shape[-1]


def _passes(length: int) -> float:
    """Of radix 2 that an FFT of this length is worth. A large prime costs three longer transforms."""
    return log2(length) * (1 if kernel_lengths.is_smooth(length) else 3)


def _kept(x: Node, found: dict[Node, masks.Masks]) -> Piecewise:
    mask = found.get(x, {}).get(digits.whole_axis(x.shape, len(x.shape) - 1))
    ranges = mask.ranges if mask and 0 < mask.pieces <= _MOST_RANGES else [(0, x.shape[-1])]
    return Piecewise.taking(*(range(*bounds) for bounds in ranges))


def _matrix(kind: str, length: int, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Real. The rows for an imaginary part follow those for the real part, and so do the columns."""
    turns = np.outer(inputs, outputs) % length
    roots = np.exp((2j if kind.startswith("I") else -2j) * np.pi * turns / length)
    roots = np.where(4 * turns % length == 0, roots.round(), roots) / (length if kind.startswith("I") else 1)
    if kind == "IRFFT":
        roots *= np.where(2 * inputs % length == 0, 1, 2)[:, None]
    rows = roots if kind == "RFFT" else np.concatenate([roots, 1j * roots])
    return rows.real if kind == "IRFFT" else np.concatenate([rows.real, rows.imag], 1)


def _product(build: Builder, x: Node, matrix: np.ndarray, like: ValueType) -> Node:
    axis, element = len(x.shape) - 1, like.real_element
    if x.type.is_complex:
        x = build.concatenate([build.real(x), build.pointwise("imag", x, element=element)], axis)
    # An inverse real FFT ignores two imaginary parts, which may be NaN.
    used = Piecewise.taking(*(range(*bounds) for bounds in Intervals.where(matrix.any(1)).ranges))
    x, matrix = Selection.of(x, {axis: used}).written(build), matrix[used.table()]
    values = (("value", ir.DenseElementsAttr.get(np.ascontiguousarray(matrix))),)
    constant = build.add(Node(Kind.CONSTANT, (), ValueType(matrix.shape, "f64"), attributes=values))
    operands = build.pointwise("convert", x, element="f64"), constant
    result = ValueType((*x.shape[:axis], matrix.shape[1]), "f64")
    wide = build.add(Node(Kind.DOT, operands, result, payload=DotAxes((), ((axis, 0),))))
    y = build.pointwise("convert", wide, element=element)
    if not like.is_complex:
        return y
    half = matrix.shape[1] // 2
    parts = (build.slice(y, {axis: (start, start + half, 1)}) for start in (0, half))
    return build.pointwise("complex", *parts, element=like.element)
