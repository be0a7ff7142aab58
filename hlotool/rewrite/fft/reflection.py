"""Computes v[-k] for a pointwise expression, on the lower half of one axis and across devices."""

from dataclasses import dataclass, replace
from functools import cache

from hlotool.ir import Builder, Groups, Kind, New, Node, Variation
from hlotool.layout import Shape
from hlotool.rewrite.fft.hermitian import mirrored


@dataclass(frozen=True)
class Axis:
    """An index k = place * length + j, of which j < kept is wanted."""

    position: int | None  # in the array; None where it is broadcast later
    length: int
    kept: int
    groups: Groups | None


Axes = tuple[Axis, ...]


@dataclass
class Reflector:
    build: Builder
    new: New
    variation: Variation
    opened: set[Node]  # pointwise ops and broadcasts, to be repeated on their operands
    spectra: set[Node]  # values whose reflection is their conjugate

    def __post_init__(self) -> None:
        self._half = cache(self._build)

    def half(self, node: Node, axes: Axes, reflected: bool) -> Node:
        return self._half(node, axes, reflected)[0]

    def _build(self, node: Node, axes: Axes, reflected: bool) -> tuple[Node, Axes]:
        """Also returns the axes that the value had to gain, ahead of its own, as it differs between devices."""
        shape, is_whole = _halved(node.shape, axes), all(axis.position is not None for axis in axes)
        if node in self.spectra and is_whole:
            half = self._sliced(node, shape)
            return mirrored(self.build, half) if reflected else half, ()
        if node in self.opened and is_whole:
            if node.kind is Kind.POINTWISE:
                operands = [self.half(operand, axes, reflected) for operand in node.operands]
                return self.build.copy(replace(node, type=node.type.reshaped(shape)), operands), ()
            places: dict[int | None, int] = {position: index for index, position in enumerate(node.axes)}
            inner = tuple(replace(axis, position=places.get(axis.position)) for axis in axes)
            small, gained = self._half(node.operands[0], inner, reflected)
            positions = [outer.position or 0 for outer, axis in zip(axes, inner, strict=True) if axis in gained]
            return self.build.broadcast(small, shape, [*positions, *node.axes]), ()
        return self._reflected(node, axes) if reflected else (self._sliced(node, shape), ())

    def _sliced(self, node: Node, shape: Shape) -> Node:
        return self.build.slice(self.new(node), {axis: (0, length, 1) for axis, length in enumerate(shape)})

    def _reflected(self, node: Node, axes: Axes) -> tuple[Node, Axes]:
        varying = [axis for axis in axes if axis.groups and not self.variation.is_uniform(node, axis.groups)]
        gained = tuple(axis for axis in varying if axis.position is None)
        shape = (*(axis.length for axis in gained), *node.shape)
        x = self.build.broadcast(self.new(node), shape, range(len(gained), len(shape)))
        for axis in sorted(axes, key=lambda axis: axis.kept / axis.length):
            groups = axis.groups if axis in varying else None
            if axis.position is not None:
                x = _negated(self.build, x, len(gained) + axis.position, axis.kept, groups)
            elif groups:
                x = _negated(self.build, x, gained.index(axis), axis.kept, groups)
        return x, gained


def _halved(shape: Shape, axes: Axes) -> Shape:
    kept = {axis.position: axis.kept for axis in axes}
    return tuple(kept.get(position, length) for position, length in enumerate(shape))


def _negated(build: Builder, x: Node, axis: int, kept: int, groups: Groups | None) -> Node:
    """For j = 0, -k lies at place -p. For any other j it lies at the opposite place, at length - j."""
    length = x.shape[axis]
    first = build.slice(x, {axis: (0, 1, 1)})
    rest = build.slice(x, {axis: (length - kept + 1, length, 1)})
    if groups:
        places = range(groups.peers)
        first = build.permute(first, groups, [-place % groups.peers for place in places])
        rest = build.permute(rest, groups, places[::-1])
    return build.concatenate([first, build.reverse(rest, (axis,))], axis)
