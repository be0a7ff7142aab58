"""Changes the length of a zero-padded convolution. Its result changes only where a wrap-around lands."""

from collections.abc import Callable
from functools import cache, partial
from itertools import count

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, rebuild
from hlotool.kernels.lengths import is_smooth
from hlotool.rewrite.common import Context, of_kind, rewrite
from hlotool.rewrite.fft.spectra import Nonzero, Spectrum, is_large_inverse, may_change_lengths, rewrapped
from hlotool.rewrite.indexing.compose import composed
from hlotool.rewrite.memory import masks

_WORTH_SHRINKING = 0.8  # a length that is already fast changes only to this share of it, or less


@rewrite("needed length", needs=[Kind.FFT], suits="smallest_respelled_bytes")
def shorten_lengths(graph: Graph, context: Context) -> Graph:
    """Shortens a convolution's FFTs, so that it wraps around where it is not read."""
    return _along_each(graph, _shortened, context)


@rewrite("fast length", needs=[Kind.FFT], suits="smallest_respelled_bytes")
def round_lengths(graph: Graph, context: Context) -> Graph:
    """Pads a convolution to a length at which FFTs are fast."""
    return _along_each(graph, _rounded, context)


def fast_length(least: int) -> int:
    """Even, so that a real transform takes half the work."""
    return next(n for n in count(least + least % 2, 2) if is_smooth(n))


def _along_each(graph: Graph, along: Callable[[Graph, int, Nonzero, Context], Graph], context: Context) -> Graph:
    """`along` is given a place among the axes of each transform."""
    if not may_change_lengths(graph, context.target):
        return graph
    result, nonzero = graph, cache(masks.nonzero)
    for place in range(max(len(fft.axes) for fft in of_kind(graph, Kind.FFT))):
        result = along(result, place, partial(nonzero, result), context)
    return graph if result is graph else composed(result)


def _inverses(graph: Graph, place: int, context: Context) -> list[Node]:
    return [node for node in graph.nodes if is_large_inverse(node, context.target) and place < len(node.axes)]


def _shortened(graph: Graph, place: int, nonzero: Nonzero, context: Context) -> Graph:
    users, spans, read = graph.users(), Spans(graph), cache(lambda: masks.read(graph, nonzero()))

    def resize(build: Builder, inverse: Node, new: New) -> Node | None:
        spectrum = Spectrum(inverse, place, nonzero)
        if not ((support := spectrum.private_support(users, spans)) and (part := spectrum.read_part(support, read()))):
            return None
        # One period away from the part, on either side, the support must have ended.
        inputs = map(len, spectrum.forward.values())
        needed = fast_length(max(support.stop - part.start, part.stop - support.start, *inputs))
        if needed > _WORTH_SHRINKING * min(spectrum.length, fast_length(len(support))):
            return None
        context.fire(f"what is read of a convolution of length {spectrum.length} needs only length {needed}", inverse)
        return rewrapped(build, spectrum.at_period(build, needed, new), inverse.axes[place], part, spectrum.length)

    return rebuild(graph, resize, _inverses(graph, place, context))


def _rounded(graph: Graph, place: int, nonzero: Nonzero, context: Context) -> Graph:
    users, spans = graph.users(), Spans(graph)

    def resize(build: Builder, inverse: Node, new: New) -> Node | None:
        spectrum, length = Spectrum(inverse, place, nonzero), inverse.transform.lengths[place]
        if (support := spectrum.private_support(users, spans)) is None:
            if not is_smooth(length):
                context.decline(
                    f"its length {length} is slow, but it is not seen to be a zero-padded convolution", inverse
                )
            return None
        fast = fast_length(len(support))
        if is_smooth(length) and fast > _WORTH_SHRINKING * length:
            return None
        context.fire(f"a convolution of length {length} runs at length {fast}", inverse)
        return rewrapped(build, spectrum.at_period(build, fast, new), inverse.axes[place], support, length)

    return rebuild(graph, resize, _inverses(graph, place, context))
