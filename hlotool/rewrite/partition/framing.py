"""Computes a stencil's padded and cropped arrays in the frame of its result, from periodic shifts and masks.

XLA shards an array of 130 or 126 rows otherwise than one of 128, and moves most of it to go from one to the other.
In one frame all arrays are sharded alike, and a shift moves only a few rows.
"""

from dataclasses import replace
from functools import partial, reduce
from itertools import product

from hlotool.ir import Builder, Kind, Node, ValueType
from hlotool.layout import Shape
from hlotool.layout.intervals import Intervals
from hlotool.layout.piecewise import Piece, Piecewise
from hlotool.rewrite.indexing.selection import Selection, layers_of

_MOST_OPS = 4000
_DEEPEST = 150
_MOST_SHIFTS = 16  # that one selection from an array is made of
_LONGEST_MIRRORED = 4  # rows of a reflection, each of which is a shift of its own


class Unframed(Exception):
    """Some array has neither the frame's shape nor a known relation to it."""


class Framer:
    """Works on the nodes of a builder. Where a selection has a gap, its value does not matter."""

    def __init__(self, build: Builder, frame: Shape) -> None:
        self._build, self._frame, self._depth = build, frame, 0
        self._known: dict[object, Node] = {}

    def framed(self, node: Node) -> Node:
        return self._layered(Selection(node), layers_of(node) or [])

    def _value(self, wanted: Selection) -> Node:
        if (key := (wanted.source, *wanted.maps.items())) not in self._known:
            if len(self._known) > _MOST_OPS or self._depth > _DEEPEST:
                raise Unframed
            self._depth += 1
            try:
                self._known[key] = self._computed(wanted)
            finally:
                self._depth -= 1
        return self._known[key]

    def _computed(self, wanted: Selection) -> Node:
        build, x = self._build, wanted.source
        if x.kind is Kind.BROADCAST:
            maps = {x.axes.index(axis): each for axis, each in wanted.maps.items() if axis in x.axes}
            inner = Selection.of(x.operands[0], maps, build.scalar(0, x.type.element))
            return build.broadcast(inner.written(build), self._frame, x.axes)
        if x.shape == self._frame:
            return self._shifted(wanted)
        if build.may_repeat(x) and (layers := layers_of(x)):
            return self._layered(wanted, layers)
        if build.may_repeat(x) and x.kind is Kind.POINTWISE:
            operands = tuple(self._value(Selection.of(operand, wanted.maps)) for operand in x.operands)
            return build.add(replace(x, operands=operands, type=x.type.reshaped(self._frame)))
        raise Unframed

    def _layered(self, wanted: Selection, layers: list[Selection]) -> Node:
        value = self._build.broadcast(layers[0].fill, self._frame, ()) if layers[0].fill else None
        for layer in layers:
            if not (shown := layer.selected(wanted.maps)).is_empty:
                partly = {a: shown.present(a) for a in shown.maps if (wanted.present(a) - shown.present(a)).count}
                value = self._covered(value, self._value(shown), partly)
        assert value is not None
        return value

    def _shifted(self, wanted: Selection) -> Node:
        choices = [[(axis, *pair) for pair in _shifts(each).items()] for axis, each in wanted.maps.items()]
        if len(combinations := list(product(*choices))) > _MOST_SHIFTS:
            raise Unframed
        value, varied = None, {each[0][0] for each in choices if len(each) > 1}
        for combination in combinations:
            x = wanted.source
            for axis, shift, _ in combination:
                x = self._build.roll(x, axis, shift)
            value = self._covered(value, x, {axis: where for axis, _, where in combination if axis in varied})
        assert value is not None
        return value

    def _covered(self, below: Node | None, above: Node, where: dict[int, Intervals]) -> Node:
        if below is None or below is above or not where:
            return above
        mask = reduce(partial(self._build.pointwise, "and"), (self._inside(*pair) for pair in where.items()))
        return self._build.pointwise("select", mask, above, below)

    def _inside(self, axis: int, indices: Intervals) -> Node:
        build, like = self._build, ValueType(self._frame, "i32")
        index = build.broadcast(build.iota(self._frame[axis], "i32"), self._frame, (axis,))
        tests = (
            build.pointwise(
                "and",
                build.compare("GE", index, build.full(start, like)),
                build.is_less(index, build.full(limit, like)),
            )
            for start, limit in indices.ranges
        )
        return reduce(partial(build.pointwise, "or"), tests)


def _shifts(along: Piecewise) -> dict[int, Intervals]:
    """Each periodic shift that it makes, with the indices at which it does."""
    found: dict[int, Intervals] = {}
    for at, piece in along.placed():
        if piece.start is None:
            continue
        if piece.step != 1 and piece.length > _LONGEST_MIRRORED:
            raise Unframed
        for offset, run in enumerate([piece] if piece.step == 1 else [Piece(1, start) for start in piece.taken], at):
            shift, where = (run.taken[0] - offset) % along.length, Intervals.between(offset, offset + run.length)
            found[shift] = where | found.get(shift, where)
    return found
