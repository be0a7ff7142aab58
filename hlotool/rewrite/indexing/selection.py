"""Every op that picks or places elements at known indices, read as one thing: an index map for each axis."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from math import prod

from hlotool.ir import Builder, Kind, Node, constants
from hlotool.layout import Shape
from hlotool.layout.intervals import Intervals
from hlotool.layout.piecewise import Piece, Piecewise

Maps = Mapping[int, Piecewise]
"""By axis. Any other axis is taken whole."""

KINDS = (Kind.SLICE, Kind.PAD, Kind.CONCATENATE, Kind.REVERSE, Kind.ROLL, Kind.READ_WINDOW, Kind.WRITE_WINDOW)


@dataclass(frozen=True)
class Selection:
    source: Node
    maps: Maps = field(default_factory=dict)
    fill: Node | None = None  # the scalar in the gaps

    @staticmethod
    def of(source: Node, maps: Maps, fill: Node | None = None) -> "Selection":
        """Without the maps and the fill that change nothing."""
        maps = {axis: each for axis, each in sorted(maps.items()) if not each.is_identity(source.shape[axis])}
        return Selection(source, maps, fill if any(each.has_gaps for each in maps.values()) else None)

    @property
    def shape(self) -> Shape:
        return tuple(self.maps[axis].length if axis in self.maps else n for axis, n in enumerate(self.source.shape))

    @property
    def share(self) -> float:
        """Its size, over its source's."""
        return prod(self.shape) / self.source.type.size

    @property
    def has_gaps(self) -> bool:
        return any(each.has_gaps for each in self.maps.values())

    @property
    def is_empty(self) -> bool:
        return any(all(piece.start is None for piece in each.pieces) for each in self.maps.values())

    def along(self, axis: int) -> Piecewise:
        return self.maps.get(axis) or Piecewise((Piece(self.source.shape[axis], 0),))

    def present(self, axis: int) -> Intervals:
        return self.along(axis).present

    def selected(self, maps: Maps, fill: Node | None = None) -> "Selection":
        """A selection from this one. All gaps get that fill."""
        composed = {axis: outer.then(self.along(axis)) for axis, outer in maps.items()}
        return Selection.of(self.source, {**self.maps, **composed}, fill)

    def written(self, build: Builder) -> Node:
        """Ops that shrink the array come first, so that the others copy less."""
        if self.is_empty:
            assert self.fill is not None
            return build.broadcast(self.fill, self.shape, ())
        inner, margins = {}, {}
        for axis, each in self.maps.items():
            low, high = (piece.length * (piece.start is None) for piece in (each.pieces[0], each.pieces[-1]))
            inner[axis], margins[axis] = each.part(low, each.length - high), (low, high, 0)
        x = _sliced(build, self.source, {axis: each.pieces[0] for axis, each in inner.items() if len(each.pieces) == 1})
        for axis in sorted(inner, key=lambda axis: inner[axis].length / self.source.shape[axis]):
            if len(pieces := inner[axis].pieces) > 1:
                x = build.concatenate([self._part(build, x, axis, piece) for piece in pieces], axis)
        return build.pad(x, self.fill, margins) if self.fill else x

    def _part(self, build: Builder, x: Node, axis: int, piece: Piece) -> Node:
        if piece.start is not None:
            return _sliced(build, x, {axis: piece})
        assert self.fill is not None
        return build.broadcast(self.fill, (*x.shape[:axis], piece.length, *x.shape[axis + 1 :]), ())


def _sliced(build: Builder, x: Node, pieces: Mapping[int, Piece]) -> Node:
    rising = {axis: piece.taken[:: 1 if piece.step > 0 else -1] for axis, piece in pieces.items()}
    x = build.slice(x, {axis: (taken[0], taken[-1] + 1, taken.step) for axis, taken in rising.items()})
    return build.reverse(x, [axis for axis, piece in pieces.items() if piece.step < 0])


def layers_of(node: Node) -> list[Selection] | None:
    """One for each array that the op reads, in the order of its operands. Later ones cover earlier ones.

    None for any other op, for one whose place is not known, and for padding between elements.
    """
    if node.kind not in KINDS:
        return None
    x = node.operands[0]
    if node.kind is Kind.SLICE:
        return [Selection(x, {axis: Piecewise.taking(range(*window)) for axis, window in node.windows.items()})]
    if node.kind is Kind.REVERSE:
        return [Selection(x, {axis: Piecewise.taking(range(x.shape[axis])[::-1]) for axis in node.axes})]
    if node.kind is Kind.ROLL:
        (axis,) = node.axes
        return [Selection(x, {axis: Piecewise.taking(range(node.index, x.shape[axis]), range(node.index))})]
    if node.kind is Kind.PAD:
        lows = {axis: low for axis, (low, _, _) in node.windows.items()}
        is_spread = any(interior for _, _, interior in node.windows.values())
        return None if is_spread else [Selection(x, _placing(x, lows, node), node.operands[1])]
    if node.kind is Kind.CONCATENATE:
        (axis,) = node.axes
        placed = zip(node.operands, accumulate((part.shape[axis] for part in node.operands), initial=0), strict=False)
        return [Selection(part, _placing(part, {axis: start}, node)) for part, start in placed]
    window = node if node.kind is Kind.READ_WINDOW else node.operands[1]
    starts = {}
    for axis, index in zip(node.axes, node.operands[-len(node.axes) :], strict=True):
        if (start := constants.integer(index)) is None:
            return None
        starts[axis] = min(max(start, 0), x.shape[axis] - window.shape[axis])
    if node.kind is Kind.READ_WINDOW:
        return [Selection(x, {a: Piecewise.taking(range(at, at + node.shape[a])) for a, at in starts.items()})]
    return [Selection(x), Selection(window, _placing(window, starts, node))]


def _placing(part: Node, starts: Mapping[int, int], whole: Node) -> Maps:
    return {axis: Piecewise.placing(part.shape[axis], start, whole.shape[axis]) for axis, start in starts.items()}
