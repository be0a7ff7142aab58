"""Changes the length of a zero-padded convolution, whose result does not depend on it while nothing wraps around.

A product of spectra is the spectrum of a convolution, whose support is the sum of the supports. A conjugate mirrors it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, pairwise

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, Transform, backward, rebuild, resized
from hlotool.kernels import lengths as kernel_lengths
from hlotool.layout import Digit, digits
from hlotool.layout.piecewise import Piece, Piecewise
from hlotool.rewrite.common import Context, as_scaled, is_op, is_wide, of_kind, rewrite
from hlotool.rewrite.indexing.compose import composed
from hlotool.rewrite.indexing.selection import Selection
from hlotool.rewrite.memory import masks
from hlotool.target import Target

_MOST_OPS = 64
_WORTH_SHRINKING = 0.8  # a length that is already fast changes only to this share of it, or less
_FORWARD = {"IFFT": "FFT", "IRFFT": "RFFT"}

_Nonzero = Callable[[], dict[Node, masks.Masks]]  # most programs are declined before it is needed


@rewrite("fast length", needs=[Kind.FFT], suits="smallest_respelled_bytes")
def round_lengths(graph: Graph, context: Context) -> Graph:
    """Pads a convolution to a length at which FFTs are fast."""
    if not may_change_lengths(graph, context.target):
        return graph
    result, nonzero = graph, cache(masks.nonzero)
    for place in range(max(len(fft.axes) for fft in of_kind(graph, Kind.FFT))):
        result = _along(result, place, partial(nonzero, result), context)
    return graph if result is graph else composed(result)


def may_change_lengths(graph: Graph, target: Target) -> bool:
    has_inverse = any(_is_large_inverse(node, target) for node in graph.walk())
    return has_inverse and graph.has(Kind.PAD, Kind.CONCATENATE, Kind.WRITE_WINDOW)


def _is_large_inverse(node: Node, target: Target) -> bool:
    is_inverse = node.kind is Kind.FFT and node.transform.is_inverse
    return is_inverse and is_wide(node) and target.is_worth_respelling(node.type.bytes)


def fast_length(least: int) -> int:
    """Even, so that a real transform takes half the work."""
    return next(n for n in count(least + least % 2, 2) if kernel_lengths.is_smooth(n))


def _along(graph: Graph, place: int, nonzero: _Nonzero, context: Context) -> Graph:
    """`place` numbers the axes of each transform."""
    users, spans = graph.users(), Spans(graph)

    def resize(build: Builder, inverse: Node, new: New) -> Node | None:
        if not _is_large_inverse(inverse, context.target) or place >= len(inverse.axes):
            return None
        spectrum, length = _Spectrum(inverse, place, nonzero), inverse.transform.lengths[place]
        support = spectrum.support(*spectrum.end) if length > 1 else None
        inside = {inverse, *spectrum.ops}
        is_private = all(inside.issuperset(users[op]) and spans.together(op, inverse) for op in spectrum.ops)
        if support is None or not is_private:
            if not kernel_lengths.is_smooth(length):
                context.decline(
                    f"its length {length} is slow, but it is not seen to be a zero-padded convolution", inverse
                )
            return None
        fast = fast_length(len(support))
        if kernel_lengths.is_smooth(length) and fast > _WORTH_SHRINKING * length:
            return None
        context.fire(f"a convolution of length {length} runs at length {fast}", inverse)
        result = build.fft(spectrum.rebuilt(build, *spectrum.end, fast, new), spectrum.at_length(inverse, fast))
        return _rewrapped(build, result, inverse.axes[place], support, length)

    return rebuild(graph, resize, of_kind(graph, Kind.FFT))


def _rewrapped(build: Builder, x: Node, axis: int, support: range, length: int) -> Node:
    """An axis that is periodic and zero outside the support, with another period."""
    period, first = x.shape[axis], support.start % x.shape[axis]
    unwrapped = Piecewise.taking(range(first, period), range(first)).part(0, len(support))
    padded, cut = unwrapped + Piecewise.of([Piece(length - len(support))]), -support.start % length
    wrapped = padded.part(cut, length) + padded.part(0, cut)
    return Selection.of(x, {axis: wrapped}, build.scalar(0, x.type.element)).written(build)


@dataclass
class _Spectrum:
    """The operand of an inverse transform, as a polynomial in forward transforms."""

    inverse: Node
    place: int
    nonzero: _Nonzero

    def __post_init__(self) -> None:
        x = self.inverse.operands[0]
        self.end = x, tuple(digits.whole_axis(x.shape, axis) for axis in self.inverse.axes)
        self._supports: dict[tuple[Node, tuple[Digit, ...]], range | None] = {}
        self.ops: set[Node] = set()
        self._rebuilt: dict[tuple[Node, tuple[Digit, ...]], Node] = {}

    def at_length(self, fft: Node, length: int) -> Transform:
        lengths = fft.transform.lengths
        return replace(fft.transform, lengths=(*lengths[: self.place], length, *lengths[self.place + 1 :]))

    def support(self, node: Node, at: tuple[Digit, ...]) -> range | None:
        """Of its inverse transform, along one axis, unless that wraps around. `at` is where the frequencies lie."""
        if (node, at) not in self._supports:
            self._supports[node, at] = None
            found = self._support(node, at) if len(self._supports) < _MOST_OPS else None
            wraps = found is not None and len(found) > self.inverse.transform.lengths[self.place]
            self._supports[node, at] = None if wraps else found
            self.ops.add(node)
        return self._supports[node, at]

    def _support(self, node: Node, at: tuple[Digit, ...]) -> range | None:
        if node.kind is Kind.FFT:
            whole = self.inverse.transform
            is_alike = (node.transform.type, node.transform.lengths) == (_FORWARD[whole.type], whole.lengths)
            if not is_alike or at != tuple(digits.whole_axis(node.shape, axis) for axis in node.axes):
                return None
            x = node.operands[0]
            mask = self.nonzero().get(x, {}).get(digits.whole_axis(x.shape, node.axes[self.place]))
            return _cyclic_hull(mask.ranges, whole.lengths[self.place]) if mask and mask.count else None
        if (conjugated := _conjugated(node)) is not None:
            self.ops.update(_parts_of_conjugate(node))
            inner = self.support(conjugated, at)
            return inner and range(-inner[-1], 1 - inner[0])
        if (scaled := as_scaled(node)) is not None:
            # Half a spectrum stands for a real array, so its factors must be real.
            return self.support(scaled[0], at) if scaled[1].is_real or self.inverse.type.is_complex else None
        found = [self.support(*cut) if cut else None for cut in _operands_at(node, at)]
        spectra = [each for each in found if each]
        if not spectra or len(spectra) < len(found) - (node.kind is Kind.REDUCE):
            return None
        if is_op(node, "multiply") or node.kind is Kind.DOT:
            return range(sum(each[0] for each in spectra), sum(each[-1] for each in spectra) + 1)
        is_linear = node.is_view or node.kind is Kind.BROADCAST or is_op(node, "add", "subtract", "negate")
        if is_linear or (node.kind is Kind.REDUCE and node.name == "stablehlo.add"):
            return range(min(each[0] for each in spectra), max(each[-1] for each in spectra) + 1)
        return None

    def rebuilt(self, build: Builder, node: Node, at: tuple[Digit, ...], length: int, new: New) -> Node:
        if (node, at) not in self._rebuilt:
            self._rebuilt[node, at] = self._at_length(build, node, at, length, new)
        return self._rebuilt[node, at]

    def _at_length(self, build: Builder, node: Node, at: tuple[Digit, ...], length: int, new: New) -> Node:
        if node.kind is Kind.FFT:
            support = self._supports[node, at]
            assert support is not None
            x = _rewrapped(build, new(node.operands[0]), node.axes[self.place], support, length)
            return build.fft(x, self.at_length(node, length))
        if (conjugated := _conjugated(node)) is not None:
            return build.conjugate(self.rebuilt(build, conjugated, at, length, new))
        if (scaled := as_scaled(node)) is not None:
            return scaled[1].apply(build, self.rebuilt(build, scaled[0], at, length, new), new)
        pairs = zip(node.operands, _operands_at(node, at), strict=True)
        operands = tuple(self.rebuilt(build, *cut, length, new) if cut else new(x) for x, cut in pairs)
        is_half = not self.inverse.type.is_complex and self.place == len(at) - 1
        return build.add(resized(node, operands, at[self.place], length // 2 + 1 if is_half else length))


def _operands_at(node: Node, at: tuple[Digit, ...]) -> list[tuple[Node, tuple[Digit, ...]] | None]:
    """Each operand that has all these digits, with their places in it."""
    before = [backward(node, digit) or (None,) * len(node.operands) for digit in at]
    places = [tuple(filter(None, each)) for each in zip(*before, strict=True)]
    return [(x, own) if len(own) == len(at) else None for x, own in zip(node.operands, places, strict=True)]


def _conjugated(node: Node) -> Node | None:
    if is_op(node, "conj"):
        return node.operands[0]
    if not (is_op(node, "complex") and is_op(node.operands[0], "real") and is_op(node.operands[1], "negate")):
        return None
    real, (imaginary,) = node.operands[0], node.operands[1].operands
    return real.operands[0] if is_op(imaginary, "imag") and real.operands == imaginary.operands else None


def _parts_of_conjugate(node: Node) -> tuple[Node, ...]:
    return (*node.operands, *node.operands[1].operands) if is_op(node, "complex") else ()


def _cyclic_hull(ranges: list[tuple[int, int]], length: int) -> range:
    """The shortest stretch that holds them all. It starts below zero if it wraps around."""
    wrapped = (range(start - length, limit) for (_, limit), (start, _) in pairwise(ranges))
    return min([range(ranges[0][0], ranges[-1][1]), *wrapped], key=len)
