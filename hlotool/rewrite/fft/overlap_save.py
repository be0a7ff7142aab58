"""Convolves a long signal with a short filter frame by frame, so that one kernel does each frame in the cache.

Each frame is convolved circularly. Frames overlap by the filter's length, and the outputs that wrap around are dropped.
Between the transforms, all frames' frequencies lie along the one axis, so the ops there change only their size.
"""

from functools import cache
from math import log2

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, rebuild
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.fft.spectra import Spectrum, is_large_inverse, may_change_lengths, rewrapped, unwrapping
from hlotool.rewrite.indexing.compose import composed
from hlotool.rewrite.indexing.selection import Selection
from hlotool.rewrite.memory import masks

_LENGTHS = (256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096)  # of a frame
_FEWEST_FRAMES = 4  # of one signal
_MOST_WORK = 1.5  # times the arithmetic of whole transforms, which pass over memory several times
_CROPPING = 4  # what a copy of the result costs, in passes of radix 2 over the frames, there and back


@rewrite("overlap-save", needs=[Kind.FFT], suits="smallest_kernel_bytes")
def convolve_by_frames(graph: Graph, context: Context) -> Graph:
    """Convolves a long signal with a short filter in frames that one kernel transforms."""
    inverses = [node for node in graph.nodes if _is_long(node, context)]
    if not (inverses and context.has_kernels and may_change_lengths(graph, context.target)):
        return graph
    users, spans, nonzero = graph.users(), Spans(graph), cache(lambda: masks.nonzero(graph))
    read = cache(lambda: masks.read(graph, nonzero()))

    def respell(build: Builder, inverse: Node, new: New) -> Node | None:
        spectrum = Spectrum(inverse, 0, nonzero)
        if not ((support := spectrum.private_support(users, spans)) and (part := spectrum.read_part(support, read()))):
            return None
        signal = max(spectrum.forward.values(), key=len)
        signals = {fft for fft, own in spectrum.forward.items() if own == signal}
        taps = range(support.start - signal.start, support.stop - signal.stop + 1)
        if not spectrum.is_linear_in(signals) or (framing := _framing(len(part), len(taps), len(support))) is None:
            return None
        length, hop = framing
        frames, first = -(-len(part) // hop), part.start - taps[-1]
        context.fire(f"a filter of {len(taps)} taps runs on {frames} frames of length {length}", inverse)

        def transformed(fft: Node) -> Node:
            x, axis, transform = new(fft.operands[0]), fft.axes[0], spectrum.at_length(fft, length)
            if fft in signals:
                placing = Piecewise.placing(len(signal), signal.start - first, (frames + 1) * hop)
                line = {axis: placing.then(unwrapping(signal, spectrum.length))}
                x = Selection.of(x, line, build.scalar(0, x.type.element)).written(build)
                each = build.fft(_framed(build, x, length, hop), transform)
            else:
                one = build.fft(rewrapped(build, x, axis, spectrum.forward[fft], length), transform)
                each = build.broadcast(one, (*one.shape[:axis], frames, one.shape[axis]), (*range(axis), axis + 1))
            return build.reshape(each, (*x.shape[:axis], -1))

        batch, (axis,) = inverse.shape[:-1], inverse.axes
        product = build.reshape(spectrum.rebuilt(build, transformed, new), (*batch, frames, -1))
        circular = build.fft(product, spectrum.at_length(inverse, length))
        kept = Selection.of(circular, {axis + 1: unwrapping(range(taps[-1], taps[-1] + hop), length)}).written(build)
        line = build.reshape(kept, (*batch, -1))
        placing = Piecewise.placing(len(part), 0, spectrum.length)
        back = unwrapping(range(-part.start, spectrum.length - part.start), spectrum.length).then(placing)
        return Selection.of(line, {axis: back}, build.scalar(0, line.type.element)).written(build)

    result = rebuild(graph, respell, inverses)
    return graph if result is graph else composed(result)


def _is_long(node: Node, context: Context) -> bool:
    return is_large_inverse(node, context.target) and len(node.axes) == 1 and node.transform.lengths[0] > _LENGTHS[-1]


def _framing(outputs: int, taps: int, support: int) -> tuple[int, int] | None:
    """The cheapest length and hop, if frames pay. A hop that divides the outputs spares a copy."""

    def work(framing: tuple[int, int]) -> float:
        length, hop = framing
        return -(-outputs // hop) * length * log2(length) + _CROPPING * outputs * (outputs % hop > 0)

    # A frame is at most two hops.
    hops = {length: range(length // 2, min(length - taps + 1, outputs // _FEWEST_FRAMES) + 1) for length in _LENGTHS}
    best = min(((length, hop) for length, each in hops.items() for hop in each), key=work, default=None)
    return best if best and support > _LENGTHS[-1] and work(best) <= _MOST_WORK * support * log2(support) else None


def _framed(build: Builder, x: Node, length: int, hop: int) -> Node:
    """Each hop of the last axis, followed by the start of the next. A kernel reads both where they lie."""
    hops = build.reshape(x, (*x.shape[:-1], -1, hop))
    axis, count = len(x.shape) - 1, hops.shape[-2]
    following = build.slice(hops, {axis: (1, count, 1), axis + 1: (0, length - hop, 1)})
    own = build.slice(hops, {axis: (0, count - 1, 1)})
    return build.concatenate([own, following], axis + 1) if length > hop else own
