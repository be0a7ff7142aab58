"""Reads the operand of an inverse FFT as the spectrum of a zero-padded convolution, and builds it at other lengths.

A product of spectra is the spectrum of a convolution, whose support is the sum of the supports. A conjugate mirrors it.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import pairwise
from operator import or_

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, Transform, backward, resized
from hlotool.layout import Digit, digits
from hlotool.layout.intervals import Intervals
from hlotool.layout.piecewise import Piece, Piecewise
from hlotool.rewrite.common import as_scaled, is_op, is_wide
from hlotool.rewrite.indexing.selection import Selection
from hlotool.rewrite.memory import masks
from hlotool.target import Target

_MOST_OPS = 64
_FORWARD = {"IFFT": "FFT", "IRFFT": "RFFT"}

Nonzero = Callable[[], dict[Node, masks.Masks]]  # most programs are declined before it is needed


def may_change_lengths(graph: Graph, target: Target) -> bool:
    has_inverse = any(is_large_inverse(node, target) for node in graph.walk())
    return has_inverse and graph.has(Kind.PAD, Kind.CONCATENATE, Kind.WRITE_WINDOW)


def is_large_inverse(node: Node, target: Target) -> bool:
    is_inverse = node.kind is Kind.FFT and node.transform.is_inverse
    return is_inverse and is_wide(node) and target.is_worth_respelling(node.type.bytes)


def unwrapping(stretch: range, period: int) -> Piecewise:
    """Takes these indices of a periodic axis. They span no more than one period."""
    first = stretch.start % period
    return Piecewise.taking(range(first, period), range(first)).part(0, len(stretch))


def rewrapped(build: Builder, x: Node, axis: int, support: range, length: int) -> Node:
    """An axis that is periodic and zero outside the support, with another period."""
    padded = unwrapping(support, x.shape[axis]) + Piecewise.of([Piece(length - len(support))])
    cut = -support.start % length
    wrapped = padded.part(cut, length) + padded.part(0, cut)
    return Selection.of(x, {axis: wrapped}, build.scalar(0, x.type.element)).written(build)


@dataclass
class Spectrum:
    """The operand of an inverse transform, as a polynomial in forward transforms."""

    inverse: Node
    place: int
    nonzero: Nonzero

    def __post_init__(self) -> None:
        x = self.inverse.operands[0]
        self.end = x, tuple(digits.whole_axis(x.shape, axis) for axis in self.inverse.axes)
        self._supports: dict[tuple[Node, tuple[Digit, ...]], range | None] = {}
        self.ops: set[Node] = set()

    @property
    def length(self) -> int:
        return self.inverse.transform.lengths[self.place]

    @property
    def forward(self) -> dict[Node, range]:
        """The forward transforms that `support` has found, each with the support of its input."""
        return {node: found for (node, _), found in self._supports.items() if node.kind is Kind.FFT and found}

    def private_support(self, users: Mapping[Node, list[Node | None]], spans: Spans) -> range | None:
        """Of the inverse, if nothing wraps around and nothing else reads the spectra."""
        support = self.support(*self.end) if self.length > 1 else None
        inside = {self.inverse, *self.ops}
        is_private = all(inside.issuperset(users[op]) and spans.together(op, self.inverse) for op in self.ops)
        return support if is_private else None

    def read_part(self, support: range, read: Mapping[Node, masks.Masks]) -> range:
        """The shortest stretch of the support that holds all of it that is read."""
        mask = read.get(self.inverse, {}).get(digits.whole_axis(self.inverse.shape, self.inverse.axes[self.place]))
        if mask is None:
            return support
        periods = range(support.start // self.length, support[-1] // self.length + 1)
        repeated = reduce(or_, (mask.shifted(period * self.length) for period in periods))
        edges = (repeated & Intervals.between(support.start, support.stop)).edges
        return range(int(edges[0]), int(edges[-1])) if len(edges) else range(0)

    def at_length(self, fft: Node, length: int) -> Transform:
        lengths = fft.transform.lengths
        return replace(fft.transform, lengths=(*lengths[: self.place], length, *lengths[self.place + 1 :]))

    def support(self, node: Node, at: tuple[Digit, ...]) -> range | None:
        """Of its inverse transform, along one axis, unless that wraps around. `at` is where the frequencies lie."""
        if (node, at) not in self._supports:
            self._supports[node, at] = None
            found = self._support(node, at) if len(self._supports) < _MOST_OPS else None
            wraps = found is not None and len(found) > self.length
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
        if _is_product(node):
            return range(sum(each[0] for each in spectra), sum(each[-1] for each in spectra) + 1)
        is_linear = node.is_view or node.kind is Kind.BROADCAST or is_op(node, "add", "subtract", "negate")
        if is_linear or (node.kind is Kind.REDUCE and node.name == "stablehlo.add"):
            return range(min(each[0] for each in spectra), max(each[-1] for each in spectra) + 1)
        return None

    def is_linear_in(self, signals: Set[Node]) -> bool:
        """Whether each term has one of these forward transforms as a factor, once and not conjugated."""

        @cache
        def degree(node: Node, at: tuple[Digit, ...]) -> int:  # 2 stands for all that is neither constant nor linear
            if node.kind is Kind.FFT:
                return int(node in signals)
            if (conjugated := _conjugated(node)) is not None:
                return 2 if degree(conjugated, at) else 0
            if (scaled := as_scaled(node)) is not None:
                return degree(scaled[0], at)
            each = [degree(*cut) for cut in _operands_at(node, at) if cut]
            return min(sum(each), 2) if _is_product(node) else each[0] if len(set(each)) == 1 else 2

        return degree(*self.end) == 1

    def at_period(self, build: Builder, length: int, new: New) -> Node:
        """The result of the inverse, with all transforms at a length that each of their inputs fits."""

        def transformed(fft: Node) -> Node:
            x = rewrapped(build, new(fft.operands[0]), fft.axes[self.place], self.forward[fft], length)
            return build.fft(x, self.at_length(fft, length))

        return build.fft(self.rebuilt(build, transformed, new), self.at_length(self.inverse, length))

    def rebuilt(self, build: Builder, transformed: New, new: New) -> Node:
        """On what `transformed` gives for each forward transform, which may have another number of frequencies."""
        spectra = {fft: transformed(fft) for fft in self.forward}
        (size,) = {spectrum.shape[fft.axes[self.place]] for fft, spectrum in spectra.items()}

        @cache
        def again(node: Node, at: tuple[Digit, ...]) -> Node:
            if node.kind is Kind.FFT:
                return spectra[node]
            if (conjugated := _conjugated(node)) is not None:
                return build.conjugate(again(conjugated, at))
            if (scaled := as_scaled(node)) is not None:
                return scaled[1].apply(build, again(scaled[0], at), new)
            pairs = zip(node.operands, _operands_at(node, at), strict=True)
            operands = tuple(again(*cut) if cut else new(x) for x, cut in pairs)
            return build.add(resized(node, operands, at[self.place], size))

        return again(*self.end)


def _is_product(node: Node) -> bool:
    return is_op(node, "multiply") or node.kind is Kind.DOT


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
