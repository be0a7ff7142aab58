"""Sets of indices along one axis, whose cost does not grow with its length."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Intervals:
    edges: np.ndarray  # rising: the start of the first, its limit, the start of the second, …

    @staticmethod
    def between(start: int, limit: int) -> "Intervals":
        return Intervals(np.array([start, limit] if start < limit else [], np.int64))

    @staticmethod
    def where(truths: np.ndarray) -> "Intervals":
        return Intervals(np.flatnonzero(np.diff(truths, prepend=False, append=False)))

    @property
    def count(self) -> int:
        return int((self.edges[1::2] - self.edges[::2]).sum())

    @property
    def pieces(self) -> int:
        return len(self.edges) // 2

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return list(zip(self.edges[::2].tolist(), self.edges[1::2].tolist(), strict=True))

    def shifted(self, offset: int) -> "Intervals":
        return Intervals(self.edges + offset)

    def __or__(self, other: "Intervals") -> "Intervals":
        return self._combined(other, np.logical_or)

    def __and__(self, other: "Intervals") -> "Intervals":
        return self._combined(other, np.logical_and)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return self._combined(other, np.greater)

    def _combined(self, other: "Intervals", combine: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> "Intervals":
        points = np.union1d(self.edges, other.edges)
        left, right = (np.searchsorted(each.edges, points, "right") % 2 == 1 for each in (self, other))
        return Intervals(points[np.diff(combine(left, right), prepend=False)])
