"""Folds a slice into the pad, concatenation or update that made its operand, so that neither array is stored."""

from collections.abc import Callable
from functools import partial

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, backward, rebuild
from hlotool.layout import Digit, digits
from hlotool.rewrite.common import of_kind
from hlotool.rewrite.common.pushing import on_changed_operands
from hlotool.rewrite.memory.masks import Piece, pieces_of

_DEEPEST = 24


def narrowed(build: Builder, x: Node, digit: Digit, start: int, limit: int) -> Node:
    split, axis = digits.isolated(x.shape, digit)
    part = build.slice(build.reshape(x, split), {axis: (start, limit, 1)})
    return build.reshape(part, digits.resized(x.shape, digit, limit - start))


def resolve_slices(graph: Graph) -> Graph:
    spans = Spans(graph)

    def resolve(build: Builder, node: Node, new: New) -> Node | None:
        windows = node.windows
        for axis, (start, limit, stride) in windows.items():
            narrower = _Narrower(build, new, lambda op: spans.together(op, node))
            x = narrower.part(node.operands[0], digits.whole_axis(node.operands[0].shape, axis), start, limit)
            if narrower.met_pieces and stride == 1:
                return build.slice(x, {other: window for other, window in windows.items() if other != axis})
        return None

    return rebuild(graph, resolve, of_kind(graph, Kind.SLICE))


class _Narrower:
    def __init__(self, build: Builder, new: New, may_repeat: Callable[[Node], bool]) -> None:
        self._build, self._new, self._may_repeat = build, new, may_repeat
        self._parts: dict[tuple[Node, Digit, int, int], Node] = {}
        self.met_pieces = False

    def part(self, node: Node, digit: Digit, start: int, limit: int, depth: int = _DEEPEST) -> Node:
        key = (node, digit, start, limit)
        if limit - start == digit.size:
            return self._new(node)
        if key not in self._parts:
            inner = self._from_operands(*key, depth - 1) if depth and self._may_repeat(node) else None
            self._parts[key] = inner or narrowed(self._build, self._new(node), digit, start, limit)
        return self._parts[key]

    def _from_operands(self, node: Node, digit: Digit, start: int, limit: int, depth: int) -> Node | None:
        pieces = pieces_of(node)
        if pieces and digit.axis in node.axes and digit.size == node.shape[digit.axis]:
            self.met_pieces = True
            kept = (self._clipped(piece, digit.axis, start, limit, depth) for piece in pieces)
            return _laid_out(self._build, node, list(filter(None, kept)), digit.axis, limit - start)
        is_cheap = pieces or node.is_view or node.kind in (Kind.POINTWISE, Kind.BROADCAST, Kind.SLICE)
        if not is_cheap or backward(node, digit) is None:
            return None
        part = partial(self.part, start=start, limit=limit, depth=depth)
        return on_changed_operands(self._build, (node, digit), part, self._new, limit - start)

    def _clipped(self, piece: Piece, axis: int, start: int, limit: int, depth: int) -> Piece | None:
        value, starts = piece
        if not value.shape:
            return self._new(value), starts
        offset = starts.get(axis, 0)
        low, high = max(start, offset), min(limit, offset + value.shape[axis])
        if low >= high:
            return None
        part = self.part(value, digits.whole_axis(value.shape, axis), low - offset, high - offset, depth)
        return part, {**starts, axis: low - start}


def _laid_out(build: Builder, like: Node, pieces: list[Piece], axis: int, length: int) -> Node:
    if like.kind is Kind.CONCATENATE:
        return build.concatenate([part for part, _ in pieces], axis)
    shape = (*like.shape[:axis], length, *like.shape[axis + 1 :])
    (background, _), *covering = pieces
    if not covering:
        return background if background.shape else build.broadcast(background, shape, ())
    ((part, starts),) = covering
    if like.kind is Kind.PAD:
        return build.pad(part, background, {a: (low, shape[a] - low - part.shape[a], 0) for a, low in starts.items()})
    element = like.operands[-1].type.element
    return build.write_window(background, part, {a: build.scalar(low, element) for a, low in starts.items()})
