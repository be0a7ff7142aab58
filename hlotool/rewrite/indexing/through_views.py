"""Follows a selection back through reshapes and transposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from hlotool.ir import Builder, Kind, Node, backward
from hlotool.layout import Shape, digits, reshaping, view as views
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common import chain_before, replayed, step_of
from hlotool.rewrite.common.ops import scalar_of
from hlotool.rewrite.indexing.joining import joined
from hlotool.rewrite.indexing.selection import Selection


@dataclass(frozen=True)
class ThroughViews:
    _build: Builder
    _resolved: Callable[[Selection], Selection]  # follows it further
    _opens: Callable[[Selection], bool]

    def opened(self, wanted: Selection) -> Selection | None:
        """Of a selection whose source is a view. None if no earlier array serves it better."""
        buffer, chain = chain_before(wanted.source, lambda x: x.is_view and self._build.may_repeat(x))
        if (permutation := _as_permutation(buffer, chain)) is not None:
            plain = Selection.of(buffer, {permutation[axis]: each for axis, each in wanted.maps.items()}, wanted.fill)
            if (inner := self._resolved(plain)) == plain:
                return None
            maps = {permutation.index(axis): each for axis, each in inner.maps.items()}
            return Selection.of(self._transpose(inner.source, permutation), maps, inner.fill)
        if not wanted.maps:
            return None
        places = [[digits.whole_axis(wanted.source.shape, axis) for axis in wanted.maps]]
        for view in reversed(chain):
            places.insert(0, [before for digit in places[0] for before in backward(view, digit) or () if before])
        if len(places[0]) < len(wanted.maps) or any(digit.size == 1 for digit in places[0]):
            return self._flattened(wanted) if wanted.source.kind is Kind.RESHAPE else None
        if any(digit.size != buffer.shape[digit.axis] for digit in places[0]):
            found = self._in_shape_of(wanted, buffer, chain)
            return found or (self._flattened(wanted) if wanted.source.kind is Kind.RESHAPE else None)
        plain = Selection.of(
            buffer, {d.axis: m for d, m in zip(places[0], wanted.maps.values(), strict=True)}, wanted.fill
        )
        if (inner := self._resolved(plain)) == plain:
            return None
        x = inner.written(self._build)
        for view, at in zip(chain, places[1:], strict=True):
            shape = view.shape
            for digit, each in zip(at, wanted.maps.values(), strict=True):
                shape = digits.resized(shape, digit, each.length)
            x = self._reshape(x, shape) if view.kind is Kind.RESHAPE else self._transpose(x, view.axes)
        return Selection(x)

    def _in_shape_of(self, wanted: Selection, op: Node, chain: list[Node]) -> Selection | None:
        """A pointwise op in whose own shape the selected axes are not axes."""
        if op.kind is not Kind.POINTWISE or wanted.has_gaps or wanted.share >= 1:
            return None
        if not (self._build.may_repeat(op) and self._opens(replace(wanted, source=op, maps={}))):
            return None
        viewed = (replayed(self._build, chain, operand, lambda same: same) for operand in op.operands)
        operands = tuple(self._resolved(Selection.of(x, wanted.maps)).written(self._build) for x in viewed)
        return Selection(self._build.add(replace(op, operands=operands, type=op.type.reshaped(wanted.shape))))

    def _transpose(self, x: Node, axes: Sequence[int]) -> Node:
        if x.kind is Kind.TRANSPOSE and self._build.may_repeat(x):
            x, axes = x.operands[0], [x.axes[axis] for axis in axes]
        return self._build.transpose(x, axes)

    def _flattened(self, wanted: Selection) -> Selection | None:
        """Through one reshape that regroups the selected axes, if it takes one stretch of them."""
        build, x = self._build, wanted.source.operands[0]
        groups = list(reshaping.groups(x.shape, wanted.source.shape))
        whole = {after[0]: before[0] for before, after in groups if len(before) == len(after) == 1}
        maps = {whole[axis]: each for axis, each in wanted.maps.items() if axis in whole}
        others = wanted.maps.keys() - whole.keys()
        before, after = next((group for group in groups if others and others.issubset(group[1])), ([], []))
        if not after or wanted.has_gaps or (flat := _flat_range(wanted, after)) is None:
            return None
        parts, is_opened = [], False
        for box in reshaping.boxes(flat, [x.shape[axis] for axis in before]):
            plain = Selection.of(x, {**maps, **dict(zip(before, map(Piecewise.taking, box), strict=True))})
            inner = self._resolved(plain)
            is_opened |= inner != plain
            shape = (*plain.shape[: before[0]], prod(map(len, box)), *plain.shape[before[-1] + 1 :])
            parts.append(Selection(self._reshape(inner.written(build), shape)))
        if not is_opened:
            return None
        return Selection(self._reshape(joined(build, parts, before[0]).written(build), wanted.shape))

    def _reshape(self, x: Node, shape: Shape) -> Node:
        if scalar := scalar_of(x):
            return self._build.broadcast(scalar, shape, ())
        return self._build.reshape(x.operands[0] if x.kind is Kind.RESHAPE and self._build.may_repeat(x) else x, shape)


def _as_permutation(buffer: Node, chain: list[Node]) -> tuple[int, ...] | None:
    """The one transposition that these views come to, however they merge axes on the way."""
    view = views.apply(views.dense(buffer.shape), map(step_of, chain))
    if view is None or len(view.axes) != len(buffer.shape):
        return None
    unused = list(enumerate(views.dense(buffer.shape).axes))
    found = [next((unused.pop(at)[0] for at, (_, own) in enumerate(unused) if own == axis), None) for axis in view.axes]
    return None if unused else tuple(axis or 0 for axis in found)


def _flat_range(wanted: Selection, axes: list[int]) -> range | None:
    """What it takes of these neighbouring axes, if that is one stretch once they are flattened."""
    start, length, stride = 0, 1, 1
    for axis in reversed(axes):
        piece, *others = wanted.along(axis).pieces
        if others or piece.step != 1 or (piece.length > 1 and length != stride):
            return None
        start, length = start + piece.taken[0] * stride, length * piece.length
        stride *= wanted.source.shape[axis]
    return range(start, start + length)
