"""Index maps: which element of a dense array each point of a loop nest touches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from hlotool.layout import view as views
from hlotool.layout.view import Factor, Shape

Cuts = tuple[frozenset[int], ...]
"""For each batch axis, the lengths of its minor parts at which some map changes its stride."""


class AxisMap(NamedTuple):
    """What becomes of an index along one axis: `index * scale + shift` along `axis`, or else `table[index]`."""

    axis: int | None  # None if the other array lacks it
    scale: int = 1
    shift: int = 0
    table: np.ndarray | None = None  # negative where the other array has no such element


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

    def through(self, shape: Shape, other: Shape, axes: Sequence[AxisMap]) -> "IndexMap | None":
        """The map into the `other` array. None unless it has this form again. This one must touch something."""
        if (located := [_located(axis, shape) for axis in self.batch]).count(None):
            return None
        digits = [digit for axis in located for digit in axis or ()]
        present, strides = np.array(self.present), views.strides_of(other)
        indices = np.unravel_index([row for row in self.rows if row is not None], shape) if shape else ()
        offsets, found = np.zeros(present.sum(), np.int64), np.ones(present.sum(), bool)
        for axis, (index, moved) in enumerate(zip(indices, axes, strict=True)):
            reaches = [(size - 1) * step for place, size, step in digits if place == axis]
            low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
            if index.min() + low < 0 or index.max() + high >= shape[axis] or (reaches and moved.table is not None):
                return None
            index = index * moved.scale + moved.shift if moved.table is None else moved.table[index]
            found &= index >= 0
            offsets += 0 if moved.axis is None else index * strides[moved.axis]

        def stride(place: int | None, step: int) -> int:
            moved = AxisMap(None) if place is None else axes[place]
            return 0 if moved.axis is None else step * moved.scale * strides[moved.axis]

        batch = views.from_factors([Factor(size, stride(at, step)) for at, size, step in x or ()] for x in located)
        rows = np.full(len(present), None)
        rows[np.flatnonzero(present)[found]] = offsets[found].tolist()
        return IndexMap(batch.axes, tuple(rows))

    def transposed(self, shape: Shape, permutation: Sequence[int]) -> "IndexMap | None":
        axes = [AxisMap(axis) for axis in views.inverse_permutation(permutation)]
        return self.through(shape, tuple(shape[axis] for axis in permutation), axes)

    def over_scalar(self) -> "IndexMap":
        """The same loop nest, over an array of one element."""
        batch = views.from_factors([factor._replace(stride=0) for factor in axis] for axis in self.batch)
        return IndexMap(batch.axes, (0,) * len(self.rows))

    def covering(self, size: int, longest: int) -> "IndexMap | None":
        """With this batch, the map that touches each element of an array once, and whose rows ascend.

        The batch's digits must be digits of that array. None if a row would be longer than allowed.
        """
        digits = sorted((factor for axis in self.batch for factor in axis), key=lambda factor: -factor.stride)
        if size > longest * prod(length for length, _ in digits):
            return None
        rows, above = [0], size
        for length, stride in [*digits, Factor(1, 1)]:
            rows, above = [row + step for row in rows for step in range(0, above, length * stride)], stride
        return IndexMap(self.batch, tuple(rows))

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


def _located(factors: Sequence[Factor], shape: Shape) -> list[tuple[int | None, int, int]] | None:
    """Splits them where they cross from one axis to the next. Each part has an axis, a size and a step."""
    strides, pending, parts = views.strides_of(shape), list(factors), list[tuple[int | None, int, int]]()
    while pending:
        size, stride = pending.pop()
        if stride == 0:
            parts.insert(0, (None, size, 0))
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
        parts.insert(0, (axis, size, step))
    return parts
