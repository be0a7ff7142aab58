"""Index maps: which element of a dense array each point of a loop nest touches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from hlotool.layout import view as views
from hlotool.layout.piecewise import Piecewise
from hlotool.layout.view import Factor, Shape

Cuts = tuple[frozenset[int], ...]
"""For each batch axis, the lengths of its minor parts at which some map changes its stride."""


class AxisMap(NamedTuple):
    """What becomes of an index along one axis: `index * scale + shift` along `axis`, or what `pieces` says."""

    axis: int | None  # None if the other array lacks it
    scale: int = 1
    shift: int = 0
    pieces: Piecewise | None = None


class Located(NamedTuple):
    """A digit of the batch, as it runs along one axis of an array."""

    axis: int | None  # None if it has no stride
    size: int
    step: int


@dataclass(frozen=True)
class IndexMap:
    """The offset of a point is linear in the digits of its batch indices, and any function of its last index."""

    batch: tuple[tuple[Factor, ...], ...]  # major first. A stride may be zero or negative
    rows: tuple[int | None, ...]  # where all batch indices are 0. None touches nothing

    @staticmethod
    def dense(shape: Shape) -> "IndexMap":
        return IndexMap(views.dense(shape).axes[:-1], tuple(range(shape[-1])))

    @property
    def present(self) -> tuple[bool, ...]:
        return tuple(row is not None for row in self.rows)

    @property
    def cuts(self) -> Cuts:
        return tuple(frozenset(accumulate((size for size, _ in axis[::-1]), mul, initial=1)) for axis in self.batch)

    def located(self, shape: Shape) -> list[list[Located]] | None:
        """For each batch axis. None if some digit does not run along whole axes."""
        found = [digits for axis in self.batch if (digits := _located(axis, shape)) is not None]
        return found if len(found) == len(self.batch) else None

    def through(self, shape: Shape, other: Shape, axes: Sequence[AxisMap]) -> "IndexMap | None":
        """The map into the `other` array. None unless it has this form again. This one must touch something."""
        return self._through(tuple(shape), tuple(other), tuple(axes))

    @lru_cache(512)  # noqa: B019 (maps are values, and a large program repeats a few of them)
    def _through(self, shape: Shape, other: Shape, axes: tuple[AxisMap, ...]) -> "IndexMap | None":
        if (located := self.located(shape)) is None:
            return None
        present, strides = np.array(self.present), views.strides_of(other)
        indices = np.unravel_index([row for row in self.rows if row is not None], shape) if shape else ()
        offsets, found, scales = np.zeros(present.sum(), np.int64), np.ones(present.sum(), bool), list[int]()
        for axis, (index, moved) in enumerate(zip(indices, axes, strict=True)):
            reaches = [(size - 1) * step for digits in located for place, size, step in digits if place == axis]
            low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
            if index.min() + low < 0 or index.max() + high >= shape[axis]:
                return None
            if moved.pieces is None:
                index, scale = index * moved.scale + moved.shift, moved.scale
            elif within := _within_pieces(moved.pieces, index, low, high):
                index, scale = within
            else:
                return None
            found &= index >= 0
            stride = 0 if moved.axis is None else strides[moved.axis]
            offsets, scales = offsets + index * stride, [*scales, scale * stride]
        rows = np.full(len(present), None)
        rows[np.flatnonzero(present)[found]] = offsets[found].tolist()
        return IndexMap(_with_strides(located, scales), tuple(rows))

    def carried(self, shape: Shape, other: Shape, axes: Sequence[int], longest: int) -> "IndexMap | None":
        """The map that covers the `other` array, with the batch's digits along these of its axes."""
        if (located := self.located(shape)) is None:
            return None
        strides = [views.strides_of(other)[axis] for axis in axes]
        return IndexMap(_with_strides(located, strides), (0,)).covering(prod(other), longest)

    def transposed(self, shape: Shape, permutation: Sequence[int]) -> "IndexMap | None":
        axes = [AxisMap(axis) for axis in views.inverse_permutation(permutation)]
        return self.through(shape, tuple(shape[axis] for axis in permutation), axes)

    def over_scalar(self) -> "IndexMap":
        """The same loop nest, over an array of one element."""
        batch = views.from_factors([factor._replace(stride=0) for factor in axis] for axis in self.batch)
        return IndexMap(batch.axes, (0,) * len(self.rows))

    def covering(self, size: int, longest: int) -> "IndexMap | None":
        """With this batch, the map that touches each element of an array once, and whose rows ascend.

        None if the batch's digits are not digits of that array, or a row would be longer than allowed.
        """
        digits = sorted((factor for axis in self.batch for factor in axis), key=lambda factor: -abs(factor.stride))
        if size > longest * prod(length for length, _ in digits):
            return None
        rows, above = np.array([sum((1 - length) * min(stride, 0) for length, stride in digits)]), size
        for length, stride in [*digits, Factor(1, 1)]:
            if not stride or above % (length * stride):
                return None
            rows, above = (rows[:, None] + np.arange(0, above, length * abs(stride))).ravel(), abs(stride)
        return IndexMap(self.batch, tuple(rows.tolist()))

    def includes(self, other: "IndexMap") -> bool:
        """Whether each row of the other touches only what the same row of this one does."""
        return self.batch == other.batch and (self.rows == other.rows or {*other.rows} <= {*self.rows, None})

    def factors(self, cuts: Cuts) -> list[Factor]:
        """Of all batch axes in turn, cut wherever `cuts` says. Those must include its own."""
        found = []
        for axis, lengths in zip(self.batch, cuts, strict=True):
            starts = list(accumulate((size for size, _ in axis[::-1]), mul, initial=1))
            for high, low in pairwise(sorted(lengths, reverse=True)):
                start, factor = max(pair for pair in zip(starts, axis[::-1], strict=False) if pair[0] <= low)
                found.append(Factor(high // low, factor.stride * (low // start)))
        return found


def joined(all_cuts: Iterable[Cuts]) -> Cuts | None:
    """None if no one loop nest suits them all, as for 2×3 and 3×2."""
    cuts = tuple(frozenset.union(*lengths) for lengths in zip(*all_cuts, strict=True))
    return None if any(high % low for lengths in cuts for low, high in pairwise(sorted(lengths))) else cuts


def _within_pieces(pieces: Piecewise, index: np.ndarray, low: int, high: int) -> tuple[np.ndarray, int] | None:
    """What the indices take, and the step of their pieces. None if the batch, which adds from `low` to `high`, would
    leave a piece, or meet different steps."""
    table = np.array([(at, -1 if x.start is None else x.start, x.step) for at, x in pieces.placed()])
    first, last = (table[:, 0].searchsorted(index + end, "right") - 1 for end in (low, high))
    at, start, step = table[first].T
    steps = set(step[start >= 0].tolist())
    if low < high and (len(steps) > 1 or (first != last).any()):
        return None
    return np.where(start < 0, -1, start + (index - at) * step), max(steps, default=1)


def _with_strides(located: list[list[Located]], strides: Sequence[int]) -> tuple[tuple[Factor, ...], ...]:
    factors = ([Factor(size, 0 if axis is None else step * strides[axis]) for axis, size, step in x] for x in located)
    return views.from_factors(factors).axes


def _located(factors: Sequence[Factor], shape: Shape) -> list[Located] | None:
    """Splits them where they cross from one axis to the next."""
    strides, pending, parts = views.strides_of(shape), list(factors), list[Located]()
    while pending:
        size, stride = pending.pop()
        if stride == 0:
            parts.insert(0, Located(None, size, 0))
            continue
        axis = next(axis for axis in range(len(shape)) if strides[axis] <= abs(stride))
        step, rest = divmod(stride, strides[axis])
        if rest == 0 and (size - 1) * abs(step) >= shape[axis]:
            inner, rest = divmod(shape[axis], abs(step))
            rest = rest or size % inner
            pending.append(Factor(size // inner, stride * inner))
            size = inner
        if rest:
            return None
        parts.insert(0, Located(axis, size, step))
    return parts
