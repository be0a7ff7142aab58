"""Takes a selection from what its source was made of, so that the arrays in between need not be stored."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from hlotool.ir import Builder, Kind, Node, constants
from hlotool.layout import Shape
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common.ops import is_op, is_zero, scalar_of
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.joining import are_equal, joined
from hlotool.rewrite.indexing.selection import Maps, Selection, layers_of
from hlotool.rewrite.indexing.through_views import ThroughViews

_DEEPEST = 64  # ops, each of which takes several frames of Python's stack
_MOST_PIECES = 8  # of one axis, unless the program had as many
_MOST_LAYERS = 64  # each selection from a concatenation looks at all of its parts
_LARGEST_TABLE = 64  # elements of a constant that may turn out to repeat one number

Opens = Callable[[Selection], bool]
"""Whether the op that gives its source may be looked into."""


class Composer:
    """Works on the nodes of a builder."""

    def __init__(self, build: Builder, opens: Opens, most_ops: int) -> None:
        self._build, self._opens, self._budget, self._depth = build, opens, most_ops, 0
        self._size = 0  # of the selection that was asked for
        self._known: dict[Hashable, Selection] = {}
        self._views = ThroughViews(build, self.resolved, opens)

    def taken(self, x: Node, maps: Maps, fill: Node | None = None) -> Node:
        return self.resolved(Selection.of(x, maps, fill)).written(self._build)

    def resolved(self, wanted: Selection) -> Selection:
        """The same elements, from as early a source as can give them."""
        if not self._build.may_repeat(wanted.source):
            return wanted  # even if it was followed before the fence
        key = (wanted.source, *wanted.maps.items(), wanted.fill)
        if key not in self._known:
            self._size = self._size if self._depth else prod(wanted.shape)
            self._budget -= 1
            self._depth += 1
            has_room = self._budget > 0 and self._depth < _DEEPEST and not wanted.is_empty
            found = has_room and self._opened(wanted)
            self._depth -= 1
            self._known[key] = found or wanted
        return self._known[key]

    def _opened(self, wanted: Selection) -> Selection | None:
        x = wanted.source
        if x.is_view:
            return self._views.opened(wanted)
        if len(x.operands) > _MOST_LAYERS or not self._opens(wanted):
            return None
        if layers := layers_of(x):
            return self._layered(wanted, layers)
        if is_op(x, "add") and (layers := self._disjoint(x)) and (found := self._layered(wanted, layers)):
            return found
        return Selection(made) if wanted.maps and not wanted.has_gaps and (made := self._repeated(wanted)) else None

    def _repeated(self, wanted: Selection) -> Node | None:
        """The op once more, for these elements alone."""
        build, x, maps = self._build, wanted.source, wanted.maps
        if (uniform := self._uniform(wanted)) is not None:
            return uniform
        if x.kind is Kind.BROADCAST:
            inner = self.taken(x.operands[0], {x.axes.index(axis): maps[axis] for axis in maps if axis in x.axes})
            return self._broadcast(inner, wanted.shape, x.axes)
        # A vector behind a broadcast costs little to keep whole, unless it is so short that it may become a scalar.
        if x.kind is Kind.POINTWISE and wanted.share < 1 and not _LARGEST_TABLE < x.type.size <= self._size:
            operands = tuple(self.taken(operand, maps) for operand in x.operands)
            return build.add(replace(x, operands=operands, type=x.type.reshaped(wanted.shape)))
        if (gather := Indexed.of(x)) and gather.is_gather and wanted.share < 1 and gather.is_free_along(*maps):
            indices = self.taken(gather.indices, {gather.index_axis(axis): each for axis, each in maps.items()})
            return build.add(replace(x, operands=(gather.array, indices), type=x.type.reshaped(wanted.shape)))
        return None

    def _uniform(self, wanted: Selection) -> Node | None:
        """One number, if that is all that it takes of a small constant, or of a small table of computed integers."""
        x = wanted.source
        if x.type.size > _LARGEST_TABLE or x.type.is_complex:
            return None
        values = (
            constants.literal(x)
            if x.kind is Kind.CONSTANT or x.type.is_inexact
            else constants.evaluate(x, largest=_LARGEST_TABLE)
        )
        if values is None:
            return None
        values = values[np.ix_(*(wanted.along(axis).table() for axis in range(values.ndim)))]
        is_uniform = len({value.tobytes() for value in values.flat}) == 1 and abs(values.item(0)) < 1 << 63
        return self._build.full(values.item(0), x.type.reshaped(wanted.shape)) if is_uniform else None

    def _broadcast(self, x: Node, shape: Shape, axes: tuple[int, ...]) -> Node:
        scalar = scalar_of(x)
        return self._build.broadcast(scalar, shape, ()) if scalar else self._build.broadcast(x, shape, axes)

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
        if background and wanted.fill and not are_equal(background, wanted.fill):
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
        return _if_few_pieces(joined(self._build, parts, axis))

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


def _if_few_pieces(found: Selection) -> Selection | None:
    return None if any(len(each.pieces) > _MOST_PIECES for each in found.maps.values()) else found
