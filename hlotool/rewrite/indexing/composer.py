"""Takes a selection from what its source was made of, so that the arrays in between need not be stored."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from hlotool.ir import Builder, Kind, Node, backward, constants
from hlotool.layout import Shape, digits, reshaping, view as views
from hlotool.layout.piecewise import Piece, Piecewise
from hlotool.rewrite.common import chain_before, replayed, step_of
from hlotool.rewrite.common.ops import is_op, is_zero, scalar_of
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.selection import Maps, Selection, layers_of

_DEEPEST = 100
_MOST_PIECES = 8  # of one axis, unless the program had as many
_LARGEST_TABLE = 64  # elements of a constant that may turn out to repeat one number

Opens = Callable[[Selection], bool]
"""Whether the op that gives its source may be looked into."""


class Composer:
    """Works on the nodes of a builder."""

    def __init__(self, build: Builder, opens: Opens, most_ops: int) -> None:
        self._build, self._opens, self._budget, self._depth = build, opens, most_ops, 0
        self._size = 0  # of the selection that was asked for
        self._known: dict[Hashable, Selection] = {}

    def taken(self, x: Node, maps: Maps, fill: Node | None = None) -> Node:
        return self.resolved(Selection.of(x, maps, fill)).written(self._build)

    def resolved(self, wanted: Selection) -> Selection:
        """The same elements, from as early a source as can give them."""
        key = (wanted.source, *wanted.maps.items(), wanted.fill)
        if key not in self._known:
            self._size = self._size if self._depth else prod(wanted.shape)
            self._budget -= 1
            self._depth += 1
            has_room = self._budget > 0 and self._depth < _DEEPEST and not wanted.is_empty
            found = has_room and self._build.may_repeat(wanted.source) and self._opened(wanted)
            self._depth -= 1
            self._known[key] = found or wanted
        return self._known[key]

    def _opened(self, wanted: Selection) -> Selection | None:
        x = wanted.source
        if x.is_view:
            return self._viewed(wanted)
        if not self._opens(wanted):
            return None
        if layers := layers_of(x):
            return self._layered(wanted, layers)
        if is_op(x, "add") and (layers := self._disjoint(x)) and (found := self._layered(wanted, layers)):
            return found
        return Selection(made) if wanted.maps and not wanted.has_gaps and (made := self._repeated(wanted)) else None

    def _repeated(self, wanted: Selection) -> Node | None:
        """The op once more, for these elements alone."""
        build, x, maps = self._build, wanted.source, wanted.maps
        if x.kind is Kind.BROADCAST:
            inner = self.taken(x.operands[0], {x.axes.index(axis): maps[axis] for axis in maps if axis in x.axes})
            return self._broadcast(inner, wanted.shape, x.axes)
        # A vector behind a broadcast costs little to keep whole, unless it is so short that it may become a scalar.
        if x.kind is Kind.POINTWISE and wanted.share < 1 and not _LARGEST_TABLE < x.type.size <= self._size:
            operands = tuple(self.taken(operand, maps) for operand in x.operands)
            return build.add(replace(x, operands=operands, type=x.type.reshaped(wanted.shape)))
        if x.kind is Kind.CONSTANT and x.type.size <= _LARGEST_TABLE and not x.type.is_complex:
            if (values := constants.literal(x)) is None:
                return None
            values = values[np.ix_(*(wanted.along(axis).table() for axis in range(values.ndim)))]
            is_uniform = len({value.tobytes() for value in values.flat}) == 1 and abs(values.item(0)) < 1 << 63
            return build.full(values.item(0), x.type.reshaped(wanted.shape)) if is_uniform else None
        if (gather := Indexed.of(x)) and gather.is_gather and wanted.share < 1 and gather.is_free_along(*maps):
            indices = self.taken(gather.indices, {gather.index_axis(axis): each for axis, each in maps.items()})
            return build.add(replace(x, operands=(gather.array, indices), type=x.type.reshaped(wanted.shape)))
        return None

    def _broadcast(self, x: Node, shape: Shape, axes: tuple[int, ...]) -> Node:
        scalar = scalar_of(x)
        return self._build.broadcast(scalar, shape, ()) if scalar else self._build.broadcast(x, shape, axes)

    def _viewed(self, wanted: Selection) -> Selection | None:
        """Through a chain of reshapes and transposes."""
        buffer, chain = chain_before(wanted.source, lambda x: x.is_view and self._build.may_repeat(x))
        if (permutation := _as_permutation(buffer, chain)) is not None:
            plain = Selection.of(buffer, {permutation[axis]: each for axis, each in wanted.maps.items()}, wanted.fill)
            if (inner := self.resolved(plain)) == plain:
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
        if (inner := self.resolved(plain)) == plain:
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
        operands = tuple(self.taken(operand, wanted.maps) for operand in viewed)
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
            inner = self.resolved(plain)
            is_opened |= inner != plain
            shape = (*plain.shape[: before[0]], prod(map(len, box)), *plain.shape[before[-1] + 1 :])
            parts.append(Selection(self._reshape(inner.written(build), shape)))
        return (
            Selection(self._reshape(self._joined(parts, before[0]).written(build), wanted.shape)) if is_opened else None
        )

    def _reshape(self, x: Node, shape: Shape) -> Node:
        if scalar := scalar_of(x):
            return self._build.broadcast(scalar, shape, ())
        return self._build.reshape(x.operands[0] if x.kind is Kind.RESHAPE and self._build.may_repeat(x) else x, shape)

    def _disjoint(self, total: Node) -> list[Selection] | None:
        """The terms of a sum, if at each index all but one are zero padding. `grad` spells a concatenation so."""
        if not all(term.kind in (Kind.PAD, Kind.CONCATENATE) or is_op(term, "add") for term in total.operands):
            return None
        terms = [self.resolved(Selection(term)) for term in total.operands]
        if not all(term.fill and is_zero(term.fill) for term in terms):
            return None
        is_apart = any(not (terms[0].present(axis) & terms[1].present(axis)).count for axis in terms[0].maps)
        return terms if is_apart else None

    def _layered(self, wanted: Selection, layers: list[Selection]) -> Selection | None:
        """Of an op whose layers, once selected from, lie side by side along one axis."""
        background = layers[0].fill
        if len(layers) > 1 and not layers[0].maps and (scalar := scalar_of(layers[0].source)):
            background, layers = scalar, layers[1:]
        if background and wanted.fill and not _are_equal(background, wanted.fill):
            return None
        fill, rank = background or wanted.fill, len(wanted.shape)
        shown = [layer for each in layers if not (layer := each.selected(wanted.maps, fill)).is_empty]
        if not shown:
            return layers[0].selected(wanted.maps, fill)
        boxes = [[layer.present(axis).ranges for axis in range(rank)] for layer in shown] if len(shown) > 1 else []
        differing = [axis for axis in range(rank) if any(box[axis] != boxes[0][axis] for box in boxes)]
        if not differing:
            return _if_few_pieces(self.resolved(shown[-1]))
        if len(differing) > 1:
            return self._updated(wanted, shown)
        (axis,) = differing
        parts = []
        cuts = sorted({0, wanted.shape[axis], *(end for box in boxes for bounds in box[axis] for end in bounds)})
        for start, limit in pairwise(cuts):
            covering = (x for x, box in zip(shown, boxes, strict=True) if any(a <= start < b for a, b in box[axis]))
            owner = [shown[0], *covering][-1]
            parts.append(self.resolved(owner.selected({axis: Piecewise.taking(range(start, limit))}, fill)))
        if len(parts) > max(_MOST_PIECES, len(layers)):
            return None
        return _if_few_pieces(self._joined(parts, axis))

    def _updated(self, wanted: Selection, shown: list[Selection]) -> Selection | None:
        """The update of a window along several axes, made again on the part of the array that is wanted."""
        x, (below, *_, above) = wanted.source, shown
        boxes = [above.present(axis).ranges for axis in range(len(x.shape))]
        if x.kind is not Kind.WRITE_WINDOW or wanted.has_gaps or wanted.share >= 1 or any(len(b) > 1 for b in boxes):
            return None
        update = above.selected({axis: Piecewise.taking(range(*box[0])) for axis, box in enumerate(boxes)})
        starts = {axis: self._build.scalar(box[0][0], "i64") for axis, box in enumerate(boxes)}
        array, part = (self.resolved(each).written(self._build) for each in (below, update))
        return Selection(self._build.write_window(array, part, starts))

    def _joined(self, parts: list[Selection], axis: int) -> Selection:
        """One selection if they share a source. Parts that repeat one scalar become gaps."""
        build = self._build
        scalars = [part.fill if part.is_empty else None if part.fill else scalar_of(part.source) for part in parts]
        arrays = [part for part, scalar in zip(parts, scalars, strict=True) if scalar is None]
        fills = [fill for fill in (*scalars, *(part.fill for part in arrays)) if fill]
        if not all(_are_equal(fill, fills[0]) for fill in fills):
            return Selection(build.concatenate([part.written(build) for part in parts], axis))
        if not arrays:
            shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])
            return Selection(build.broadcast(fills[0], shape, ()))
        first, fill = arrays[0], fills[0] if fills else None
        if all(part.source is first.source and _others(part, axis) == _others(first, axis) for part in arrays):
            pieces = (
                piece
                for part, scalar in zip(parts, scalars, strict=True)
                for piece in ([Piece(part.shape[axis])] if scalar else part.along(axis).pieces)
            )
            return Selection.of(first.source, {**first.maps, axis: Piecewise.of(pieces)}, fill)
        kept = [place for place, scalar in enumerate(scalars) if scalar is None]
        inner = build.concatenate([part.written(build) for part in parts[kept[0] : kept[-1] + 1]], axis)
        low, total = (sum(part.shape[axis] for part in some) for some in (parts[: kept[0]], parts))
        return Selection.of(inner, {axis: Piecewise.placing(inner.shape[axis], low, total)}, fill)


def _as_permutation(buffer: Node, chain: list[Node]) -> tuple[int, ...] | None:
    """The one transposition that these views come to, however they merge axes on the way."""
    view = views.apply(views.dense(buffer.shape), map(step_of, chain))
    if view is None or len(view.axes) != len(buffer.shape):
        return None
    unused = list(enumerate(views.dense(buffer.shape).axes))
    found = [next((unused.pop(at)[0] for at, (_, own) in enumerate(unused) if own == axis), None) for axis in view.axes]
    return None if unused else tuple(axis or 0 for axis in found)


def _are_equal(first: Node, second: Node) -> bool:
    """Of two scalars."""
    return first is second or (is_zero(first) and repr(constants.value_of(first)) == repr(constants.value_of(second)))


def _if_few_pieces(found: Selection) -> Selection | None:
    return None if any(len(each.pieces) > _MOST_PIECES for each in found.maps.values()) else found


def _others(selection: Selection, axis: int) -> Maps:
    return {other: each for other, each in selection.maps.items() if other != axis}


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
