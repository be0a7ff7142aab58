"""Puts selections side by side."""

from hlotool.ir import Builder, Node
from hlotool.layout.piecewise import Piece, Piecewise
from hlotool.rewrite.common.ops import is_zero, scalar_of
from hlotool.rewrite.indexing.selection import Maps, Selection


def joined(build: Builder, parts: list[Selection], axis: int) -> Selection:
    """One selection if they share a source. Parts that repeat one scalar become gaps."""
    scalars = [part.fill if part.is_empty else None if part.fill else scalar_of(part.source) for part in parts]
    arrays = [part for part, scalar in zip(parts, scalars, strict=True) if scalar is None]
    fills = [fill for fill in (*scalars, *(part.fill for part in arrays)) if fill]
    if not all(are_equal(fill, fills[0]) for fill in fills):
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


def are_equal(first: Node, second: Node) -> bool:
    """Of two scalars. Zeros must have the same sign."""
    return first is second or (is_zero(first) and is_zero(second) and _zero_bits(first) == _zero_bits(second))


def _zero_bits(zero: Node) -> str:
    """Before any conversion, since not every type can be evaluated."""
    while zero.value is None:
        zero = zero.operands[0]
    return repr(complex(zero.value))


def _others(selection: Selection, axis: int) -> Maps:
    return {other: each for other, each in selection.maps.items() if other != axis}
