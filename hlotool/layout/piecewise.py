"""Piecewise affine maps of one axis: what any chain of slices, pads, rolls and reversals does to an index."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from hlotool.layout.intervals import Intervals


class Piece(NamedTuple):
    length: int
    start: int | None = None  # None where nothing is taken, as in padding
    step: int = 1

    @property
    def taken(self) -> range:
        return range(0) if self.start is None else range(self.start, self.start + self.length * self.step, self.step)

    def places_in(self, low: int, high: int) -> range:
        """Which of its places take an index from `low` up to `high`."""
        if self.start is None:
            return range(0)
        near, far = (low, high) if self.step > 0 else (high - 1, low - 1)
        first, limit = (-((self.start - end) // self.step) for end in (near, far))
        return range(max(first, 0), min(limit, self.length))


@dataclass(frozen=True)
class Piecewise:
    """For each index of a result, the index of the source that it takes, if any."""

    pieces: tuple[Piece, ...]

    @staticmethod
    def of(pieces: Iterable[Piece]) -> "Piecewise":
        """Joins those that continue one another."""
        joined: list[Piece] = []
        for piece in (piece for piece in pieces if piece.length > 0):
            piece = piece._replace(step=1) if piece.length == 1 else piece
            if joined and (both := _continued(joined[-1], piece)):
                joined[-1] = both
            else:
                joined.append(piece)
        return Piecewise(tuple(joined))

    @staticmethod
    def taking(*ranges: range) -> "Piecewise":
        return Piecewise.of(Piece(len(each), each.start, each.step) for each in ranges)

    @staticmethod
    def placing(length: int, start: int, total: int) -> "Piecewise":
        """An axis of that length, moved to `start` in one of length `total`. What falls outside is dropped."""
        low, high = (min(max(end, 0), total) for end in (start, start + length))
        return Piecewise.of([Piece(low), Piece(high - low, low - start), Piece(total - high)])

    @staticmethod
    def from_table(indices: np.ndarray, most_pieces: int) -> "Piecewise | None":
        pieces: list[Piece] = []
        while len(indices) and len(pieces) < most_pieces:
            steps = np.diff(indices)
            breaks = np.flatnonzero((steps != steps[:1]) | (steps == 0))
            length = int(breaks[0]) + 1 if len(breaks) else len(indices)
            length = 1 if length == 2 and abs(steps[0]) > 1 else length  # a jump, and no stride
            pieces.append(Piece(length, int(indices[0]), int(steps[0]) if length > 1 else 1))
            indices = indices[length:]
        return None if len(indices) else Piecewise.of(pieces)

    @staticmethod
    def fitted(indices: np.ndarray) -> "Piecewise":
        """Of any table, with -1 in its gaps. A repeated index gives a step of 0, which only `table` understands."""
        is_gap = indices < 0
        steps, is_edge = np.diff(indices), is_gap[1:] != is_gap[:-1]
        ends = np.append(np.flatnonzero((steps[1:] != steps[:-1]) | is_edge[1:]) + 1, len(steps))
        pieces, start = [], 0
        while start < len(indices):
            is_alone = start == len(steps) or is_edge[start]
            last, step = (start, 1) if is_alone else (int(ends[ends.searchsorted(start, "right")]), int(steps[start]))
            pieces.append(
                Piece(last + 1 - start) if is_gap[start] else Piece(last + 1 - start, int(indices[start]), step)
            )
            start = last + 1
        return Piecewise(tuple(pieces))

    @staticmethod
    def listing(indices: Iterable[int | None]) -> "Piecewise":
        return Piecewise.fitted(np.array([-1 if index is None else index for index in indices], np.int64))

    @property
    def length(self) -> int:
        return sum(piece.length for piece in self.pieces)

    @property
    def has_gaps(self) -> bool:
        return any(piece.start is None for piece in self.pieces)

    @property
    def present(self) -> Intervals:
        return _union((at, at + piece.length) for at, piece in self.placed() if piece.start is not None)

    def is_identity(self, source_length: int) -> bool:
        return self.pieces == (Piece(source_length, 0),)

    def placed(self) -> Iterator[tuple[int, Piece]]:
        """Each piece, with the index of the result at which it starts."""
        return zip(accumulate((piece.length for piece in self.pieces), initial=0), self.pieces, strict=False)

    def table(self) -> np.ndarray:
        """With -1 in the gaps."""
        each = (
            np.full(p.length, -1) if p.start is None else p.start + p.step * np.arange(p.length) for p in self.pieces
        )
        return np.concatenate(list(each))

    def filled(self) -> np.ndarray:
        """The table, in which a gap repeats its neighbour. Reading there is safe and costs nothing."""
        table = self.table()
        present = np.flatnonzero(table >= 0)
        return table[present[np.searchsorted(present, np.arange(len(table))).clip(max=len(present) - 1)]]

    def __add__(self, other: "Piecewise") -> "Piecewise":
        return Piecewise.of(self.pieces + other.pieces)

    def part(self, start: int, limit: int) -> "Piecewise":
        return Piecewise.taking(range(start, limit)).then(self)

    def then(self, inner: "Piecewise") -> "Piecewise":
        """The map into the source of `inner`, whose result is this one's source."""
        pieces = []
        for piece in self.pieces:
            if piece.start is None:
                pieces.append(piece)
                continue
            for at, met in list(inner.placed())[:: 1 if piece.step > 0 else -1]:
                if places := piece.places_in(at, at + met.length):
                    start = None if met.start is None else met.taken[piece.taken[places[0]] - at]
                    pieces.append(Piece(len(places), start, 1 if start is None else piece.step * met.step))
        return Piecewise.of(pieces)

    def inverse(self, source_length: int) -> "Piecewise | None":
        """Puts each element back where it was taken. None if one is taken twice, or with a stride."""
        pieces, reached = [], 0
        taking = ((at, piece) for at, piece in self.placed() if piece.start is not None)
        for at, piece in sorted(taking, key=lambda pair: pair[1].start or 0):
            low = min(piece.taken[0], piece.taken[-1])
            if abs(piece.step) != 1 or low < reached:
                return None
            pieces += [Piece(low - reached), Piece(piece.length, at + piece.taken.index(low), piece.step)]
            reached = low + piece.length
        return Piecewise.of([*pieces, Piece(source_length - reached)])

    def image(self, indices: Intervals) -> Intervals:
        """What these indices of the result take. The gaps of a stride count as taken."""
        spans = (piece.taken for bounds in indices.ranges for piece in self.part(*bounds).pieces)
        return _union((min(span[0], span[-1]), max(span[0], span[-1]) + 1) for span in spans if span)

    def preimage(self, indices: Intervals) -> Intervals:
        """The indices of the result that take one of these."""
        found = ((at, piece.places_in(*bounds)) for at, piece in self.placed() for bounds in indices.ranges)
        return _union((at + places.start, at + places.stop) for at, places in found if places)


def _continued(first: Piece, second: Piece) -> Piece | None:
    if first.start is None or second.start is None:
        return Piece(first.length + second.length) if first.start is second.start else None
    step = first.step if first.length > 1 else second.step
    fits = (second.length == 1 or second.step == step) and first.start + first.length * step == second.start
    return Piece(first.length + second.length, first.start, step) if fits else None


def _union(ranges: Iterable[tuple[int, int]]) -> Intervals:
    edges: list[int] = []
    for start, limit in sorted(ranges):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], limit)
        else:
            edges += [start, limit]
    return Intervals(np.array(edges, np.int64))
