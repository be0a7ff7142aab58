"""Slices a padded block without the pads that the slice does not read.

A pad along several axes is a concatenate of a concatenate, and XLA stores each. A star stencil reads no corner, so each
of its slices needs only one of them.
"""

from collections.abc import Mapping

from hlotool.ir import Builder, Kind, Node
from hlotool.ir.graph import Window
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.indexing.selection import layers_of


def sliced(build: Builder, x: Node, windows: Mapping[int, Window]) -> Node:
    if x.kind is Kind.PAD and (layers := layers_of(x)):  # XLA fuses a pad that has one consumer
        maps = {axis: Piecewise.taking(range(*window)) for axis, window in windows.items()}
        return layers[0].selected(maps, x.operands[1]).written(build)
    if x.kind is not Kind.CONCATENATE:
        return build.slice(x, dict(windows))
    (axis,), parts = x.axes, _parts(x, x.axes[0])
    for first, part in parts:
        if _lies_in(windows.get(axis), first, part.shape[axis]):
            return sliced(build, part, _counted_from(windows, {axis: first}))
    inner, core = _body(parts)[1], dict[int, Window]()
    while inner.kind is Kind.CONCATENATE and inner.axes != (axis,) and inner.axes[0] not in core:
        (other,) = inner.axes
        first, inner = _body(_parts(inner, other))
        if _lies_in(windows.get(other), first, inner.shape[other]):
            core[other] = (first, first + inner.shape[other], 1)
    x = build.concatenate([sliced(build, part, core) if core else part for _, part in parts], axis)
    return build.slice(x, _counted_from(windows, {other: window[0] for other, window in core.items()}))


def _parts(x: Node, axis: int, first: int = 0) -> list[tuple[int, Node]]:
    """What it is joined from along that axis, each with its first index."""
    if x.kind is not Kind.CONCATENATE or x.axes != (axis,):
        return [(first, x)]
    parts = []
    for part in x.operands:
        parts += _parts(part, axis, first)
        first += part.shape[axis]
    return parts


def _body(parts: list[tuple[int, Node]]) -> tuple[int, Node]:
    return max(parts, key=lambda pair: pair[1].type.size)


def _lies_in(window: Window | None, first: int, length: int) -> bool:
    return window is not None and first <= window[0] and window[1] <= first + length


def _counted_from(windows: Mapping[int, Window], firsts: Mapping[int, int]) -> dict[int, Window]:
    return {
        a: (start - firsts.get(a, 0), limit - firsts.get(a, 0), step) for a, (start, limit, step) in windows.items()
    }
