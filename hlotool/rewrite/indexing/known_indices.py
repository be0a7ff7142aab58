"""Respells a gather or a scatter whose indices are known and regular as slices, or as padded sums."""

from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from hlotool.ir import Builder, New, Node, constants
from hlotool.layout import view as views
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common.ops import is_zero
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.selection import Selection

_MOST_INDICES = 1 << 22
_MOST_PIECES = 4
_MOST_OVERLAPS = 8  # frames that hold one element


@dataclass(frozen=True)
class _Picked:
    """One axis of the array, which becomes at most one of the windows."""

    picks: Piecewise
    axes: tuple[int, ...]  # of the windows

    def gathered(self, build: Builder, x: Node, axis: int) -> Node:
        return Selection.of(x, {axis: self.picks}).written(build)

    def scattered(self, build: Builder, x: Node, axis: int, length: int) -> Node | None:
        back = self.picks.inverse(length)
        return _with_zeros(build, x, axis, back) if back else None


@dataclass(frozen=True)
class _Framed:
    """One axis of the array, cut into frames that may overlap. Gathering them keeps it one axis."""

    start: int
    hop: int
    frames: int
    width: int
    axes: tuple[int, ...]  # of the windows: the frame, and the place in it

    @property
    def _columns(self) -> list[range]:
        return [range(self.width)[first : first + self.hop] for first in range(0, self.width, self.hop)]

    def gathered(self, build: Builder, x: Node, axis: int) -> Node:
        rows = self.frames + len(self._columns) - 1
        covered = _with_zeros(build, x, axis, Piecewise.placing(x.shape[axis], -self.start, rows * self.hop))
        hops = _with_axes(build, covered, axis, 1, rows, self.hop)
        parts = [
            build.slice(hops, {axis: (row, row + self.frames, 1), axis + 1: (0, len(column), 1)})
            for row, column in enumerate(self._columns)
        ]
        return _with_axes(build, build.concatenate(parts, axis + 1), axis, 2, self.frames * self.width)

    def scattered(self, build: Builder, x: Node, axis: int, length: int) -> Node:
        frames, terms = _with_axes(build, x, axis, 1, self.frames, self.width), []
        for column in self._columns:
            part = _with_zeros(build, frames, axis + 1, Piecewise.placing(self.width, -column.start, self.hop))
            flat = _with_axes(build, part, axis, 2, self.frames * self.hop)
            place = Piecewise.placing(flat.shape[axis], self.start + column.start, length)
            terms.append(_with_zeros(build, flat, axis, place))
        return reduce(lambda total, term: build.pointwise("add", total, term), terms)


def respelled(build: Builder, op: Indexed, new: New) -> Node | None:
    """None unless each axis of the array is sliced, picked from in a few runs, or cut into frames."""
    is_dense = is_zero(op.array) or (2 * op.windows.type.size >= op.array.type.size and op.batch_axes)
    if not (op.is_gather or (op.combiner == "add" and is_dense and op.node.type.element != "i1")):
        return None  # XLA updates a small part of an array in place
    if (patterns := _patterns(op)) is None:
        return None
    order = [axis for pattern in patterns for axis in pattern.axes]
    order += [axis for axis in range(len(op.windows.shape)) if axis not in order]  # each has one index
    if op.is_gather:
        x = new(op.array)
        for axis, pattern in enumerate(patterns):
            x = pattern.gathered(build, x, axis)
        return build.transpose(build.reshape(x, [op.windows.shape[a] for a in order]), views.inverse_permutation(order))
    sizes = [prod(op.windows.shape[axis] for axis in pattern.axes) for pattern in patterns]
    x = build.reshape(build.transpose(new(op.windows), order), sizes)
    for axis, pattern in enumerate(patterns):
        if (placed := pattern.scattered(build, x, axis, op.array.shape[axis])) is None:
            return None
        x = placed
    return x if is_zero(op.array) else build.pointwise("add", new(op.array), x)


def _patterns(op: Indexed) -> list[_Picked | _Framed] | None:
    if (indices := constants.evaluate(op.indices, largest=_MOST_INDICES)) is None:
        return None
    vectors = np.moveaxis(indices, op.vector_axis, 0) if op.vector_axis < indices.ndim else indices[None]
    starts = dict(zip(op.indexed, vectors.astype(np.int64), strict=True))
    for axis, paired in op.paired:
        starts[axis] = np.indices(vectors.shape[1:], sparse=True)[paired - (paired > op.vector_axis)]
    patterns = []
    for axis, (length, width) in enumerate(zip(op.array.shape, op.window_shape, strict=True)):
        wanted = np.asarray(starts.get(axis, 0))
        inside = wanted.clip(0, length - width)  # a gather clamps, and a scatter is not defined there
        if not (op.is_gather or (inside == wanted).all()) or (pattern := _pattern(op, axis, inside, width)) is None:
            return None
        patterns.append(pattern)
    used = sorted(axis for pattern in patterns for axis in pattern.axes)
    return patterns if used == [axis for axis, size in enumerate(op.windows.shape) if size > 1] else None


def _pattern(op: Indexed, axis: int, starts: np.ndarray, width: int) -> _Picked | _Framed | None:
    varying = [place for place in range(starts.ndim) if np.diff(starts, axis=place).any()]
    starts = starts[tuple(slice(None) if place in varying else 0 for place in range(starts.ndim))]
    axes, first = [op.batch_axes[place] for place in varying], starts.item(0)
    steps = [np.unique(np.diff(starts, axis=place)).tolist() for place in range(starts.ndim)]
    if width > 1:
        axes, steps = [*axes, op.window_axis_of[axis]], [*steps, [1]]
    if not varying:
        return _Picked(Piecewise.taking(range(first, first + width)), tuple(axes))
    if len(axes) == 1:
        picks = Piecewise.from_table(starts, _MOST_PIECES)
        return _Picked(picks, tuple(axes)) if picks else None
    if len(axes) > 2 or any(len(each) > 1 for each in steps):
        return None
    (step, inner), (hop, outer) = sorted(zip((each[0] for each in steps), axes, strict=True))
    frames, width = op.windows.shape[outer], op.windows.shape[inner]
    return _Framed(first, hop, frames, width, (outer, inner)) if step == 1 and width <= _MOST_OVERLAPS * hop else None


def _with_zeros(build: Builder, x: Node, axis: int, place: Piecewise) -> Node:
    return Selection.of(x, {axis: place}, build.scalar(0, x.type.element)).written(build)


def _with_axes(build: Builder, x: Node, axis: int, replaced: int, *sizes: int) -> Node:
    return build.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + replaced :]))
