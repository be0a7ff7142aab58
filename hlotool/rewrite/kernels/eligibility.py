"""Which FFTs get kernels."""

from hlotool.ir import Graph, Kind, Node
from hlotool.kernels import lengths
from hlotool.rewrite.common import Context, is_wide, of_kind
from hlotool.rewrite.common.context import FFT_KERNELS
from hlotool.target import Target

_FEWEST_ROWS = 4  # each lane of a vector takes one row, so fewer leave most of it idle


def eligible(graph: Graph, context: Context) -> set[Node]:
    is_asked = FFT_KERNELS not in context.plan.idle
    return {fft for fft in of_kind(graph, Kind.FFT) if not why_no_kernel(fft, context.target, is_asked)}


def why_no_kernel(fft: Node, target: Target, is_asked: bool) -> str | None:
    sizes, larger = fft.transform.lengths, max(fft.type, fft.operands[0].type, key=lambda each: each.size)
    if length := next((length for length in sizes if not lengths.supports(length)), None):
        return f"its length {length} is no product of 2, 3, 5 and 7 from 2 to {lengths.LONGEST}"
    if not is_wide(fft) or fft.type.real_element != fft.operands[0].type.real_element:
        return "its type is not of single or double precision"
    if not is_asked and larger.bytes < (target.smallest_kernel_bytes or 0):
        return "its array is too small to repay generating one"
    if not is_asked and larger.size < _FEWEST_ROWS * max(sizes):
        return f"it transforms fewer than {_FEWEST_ROWS} rows"
    return None
