"""Which FFTs get kernels."""

from itertools import count

from hlotool.ir import Graph, Kind, Node
from hlotool.kernels import lengths
from hlotool.rewrite.common import Context, is_wide, of_kind
from hlotool.rewrite.common.context import FFT_KERNELS, Plan
from hlotool.target import Target

SHORTEST_FACTOR = 16  # of a transform that is split, so that each fills the other's vectors
_LONGEST = 1 << 28  # so that a length of 2²⁶ can become a convolution
_FEWEST_ROWS = 4  # each lane of a vector takes one row, so fewer leave most of it idle


def why_no_kernel(fft: Node, target: Target, is_asked: bool) -> str | None:
    """With all the rewrites that lead to kernels."""
    if not is_wide(fft) or fft.type.real_element != fft.operands[0].type.real_element:
        return "its type is not of single or double precision"
    if max(fft.transform.lengths) == 1:
        return "its length is 1, so there is nothing to transform"
    if min(length for length in fft.transform.lengths if length > 1) > _LONGEST:
        return f"its length {max(fft.transform.lengths)} is above {_LONGEST}, the longest that gets kernels"
    if not is_asked and max(fft.type.bytes, fft.operands[0].type.bytes) < (target.smallest_kernel_bytes or 0):
        return "its array is too small to repay generating one"
    return None


def why_not_along(fft: Node, length: int, is_asked: bool) -> str | None:
    """For one axis, as it is now."""
    if lengths.supports(length):
        is_lone = not is_asked and rows_of(fft, length) < _FEWEST_ROWS
        return f"it transforms fewer than {_FEWEST_ROWS} rows of length {length}" if is_lone else None
    if lengths.is_smooth(length, lengths.PRIMES[-1]):
        return f"its length {length} is above {lengths.LONGEST}, the most for one kernel, and `four-step` is off"
    below, above = (
        next(n for n in count(length, step) if lengths.is_smooth(n, lengths.PRIMES[-1])) for step in (-1, 1)
    )
    return (
        f"its length {length} has a prime factor above {lengths.PRIMES[-1]}, and `Bluestein` is off. "
        f"The nearest lengths without one are {below} and {above}"
    )


def rows_of(fft: Node, length: int) -> int:
    return max(fft.type.size, fft.operands[0].type.size) // length


def is_asked_for(plan: Plan) -> bool:
    return FFT_KERNELS not in plan.idle


def may_get_kernels(graph: Graph, context: Context) -> list[Node]:
    ffts = of_kind(graph, Kind.FFT) if context.has_kernels else []
    return [fft for fft in ffts if not why_no_kernel(fft, context.target, is_asked_for(context.plan))]


def get_kernels(graph: Graph, context: Context) -> set[Node]:
    """Those that can have one along some axis, as they are now."""
    return {
        fft
        for fft in may_get_kernels(graph, context)
        if any(
            length > 1 and not why_not_along(fft, length, is_asked_for(context.plan))
            for length in fft.transform.lengths
        )
    }
