"""Shares a kernel's work among blocks and threads.

A block takes a *tile* of rows through *stages*. In a stage each thread reads a few numbers, does one butterfly on them
in registers, and writes them to shared memory for the next. The first stage reads global memory, and the last writes
it. An *item* is one butterfly of one row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import gcd, prod
from typing import Any

import numpy as np

from hlotool.kernels import butterflies
from hlotool.kernels.description import ELEMENT_BYTES, Access, Fourier, Kernel, Sweep

WARP, SECTOR_BYTES, LINE_BYTES = 32, 32, 128

_MOST_THREADS = 512  # each can then have 128 registers
_FEW_STEPS, _MANY_STEPS = 12, 32  # of a sweep. A longer one is not repeated for each leg of a butterfly
HELD_BYTES = 128  # that a thread keeps in registers, as a rule
_MOST_HELD_BYTES = 288
_LARGEST_RADIX = {"f32": 16, "f64": 10}
_SMALLEST_TILE_BYTES, _USUAL_TILE_BYTES = 16 << 10, 64 << 10  # two of the latter share a multiprocessor
PADDING = 1.15  # of a tile in shared memory
_LINE_COST = 16  # in bytes, beside its sectors: memory is faster in long stretches
_STAGING_COST = 1.15  # one more trip through shared memory, as a factor on the global accesses
_SAMPLED_WARPS = 8

Tile = tuple[int, ...]  # rows along each batch axis


@dataclass(frozen=True)
class Stage:
    count: int  # items in a row
    radix: int = 1  # 1 only copies
    done: int = 1  # the product of the earlier radices of its transform
    fourier: Fourier | None = None  # that it prepares or belongs to
    opening: Sweep | None = None  # gives its input
    closing: Sweep | None = None  # takes its output, which is then stored
    axis: int = 0
    across: int = 1  # neighbouring threads take this many rows along `axis`, before they take a row's next item

    def place_of(self, item: Any, tile: Tile) -> tuple[list[Any], Any]:
        """Its row's digits, and its position in the row. It takes NumPy's integers or LLVM's."""
        low, rest = item % self.across, item // self.across
        position, rest, digits = rest % self.count, rest // self.count, {}
        for axis in dict.fromkeys([self.axis, *reversed(range(len(tile)))]):
            extent = tile[axis] // (self.across if axis == self.axis else 1)
            digits[axis], rest = rest % extent, rest // extent
        digits[self.axis] = digits[self.axis] * self.across + low
        return [digits[axis] for axis in sorted(digits)], position

    def inputs(self, leg: int) -> np.ndarray:
        """The index that each item of a row reads for this leg of its butterfly."""
        return np.arange(self.count) + leg * self.count

    def outputs(self, leg: int) -> np.ndarray:
        """Stockham's order, after whose last pass the row is sorted."""
        group, member = np.divmod(np.arange(self.count), self.done)
        return (group * self.radix + leg) * self.done + member

    @property
    def sweeps(self) -> list[Sweep]:
        return [sweep for sweep in (self.opening, self.closing) if sweep]

    @property
    def writes_pairs(self) -> bool:
        """Whether neighbouring real numbers become the parts of one complex number."""
        return bool(self.radix == 1 and self.fourier and self.fourier.type == "RFFT" and is_packed(self.fourier))


@dataclass(frozen=True)
class Schedule:
    tile: Tile
    stages: tuple[Stage, ...]
    blocks: int
    threads: int
    cost: float  # 1 if every warp reads and writes whole lines


def is_packed(fourier: Fourier) -> bool:
    """A real transform of even length runs as a complex one of half that length."""
    return "R" in fourier.type and fourier.length % 2 == 0 and fourier.length > 2


def points_of(fourier: Fourier) -> int:
    return fourier.length // 2 if is_packed(fourier) else fourier.length


@lru_cache(256)
def schedule(kernel: Kernel, shared_bytes: int) -> Schedule:
    """`shared_bytes` is the most that a block may have. One row always fits."""
    return _Scheduler(kernel, shared_bytes).schedule()


class _Scheduler:
    def __init__(self, kernel: Kernel, shared_bytes: int) -> None:
        self._kernel, self._shared_bytes = kernel, shared_bytes
        self._point_bytes = 2 * ELEMENT_BYTES[kernel.precision]
        self._row_bytes = self._point_bytes * max(map(points_of, kernel.transforms))
        self._shares = {x: kernel.touched_bytes(x) / kernel.touched_bytes(kernel.store) for x in kernel.accesses}
        is_one_complex = kernel.precision == "f32" and [x.type for x in kernel.transforms] in (["FFT"], ["IFFT"])
        self._is_light = is_one_complex and all(len(sweep.steps) <= _FEW_STEPS for sweep in kernel.sweeps)

    def schedule(self) -> Schedule:
        passes = [stage for fourier in self._kernel.transforms for stage in self._passes(fourier)]
        self._tile = self._chosen_tile(passes)
        stages, threads = tuple(self._stages()), self._threads(passes, self._tile)
        spent = sum(self._cost(stage) for stage in stages)
        least = sum(
            self._weight(x) * x.item_bytes * WARP * (1 + _LINE_COST / LINE_BYTES) for x in self._kernel.accesses
        )
        blocks = prod(-(-size // extent) for size, extent in zip(self._kernel.batch, self._tile, strict=True))
        return Schedule(self._tile, stages, blocks, threads, max(spent / least, 1))

    def _passes(self, fourier: Fourier) -> list[Stage]:
        points = points_of(fourier)
        radices = sorted(butterflies.radices(points, _LARGEST_RADIX[self._kernel.precision]), reverse=True)
        return [Stage(points // radix, radix, prod(radices[:i]), fourier) for i, radix in enumerate(radices)]

    def _threads(self, passes: list[Stage], tile: Tile) -> int:
        most = HELD_BYTES // self._point_bytes
        needed = max(-(-prod(tile) * stage.count // max(most // stage.radix, 1)) for stage in passes)
        return min(-(-needed // WARP) * WARP, _MOST_THREADS)

    def _held_bytes(self, passes: list[Stage], tile: Tile) -> int:
        threads = self._threads(passes, tile)
        return self._point_bytes * max(-(-prod(tile) * stage.count // threads) * stage.radix for stage in passes)

    def _chosen_tile(self, passes: list[Stage]) -> Tile:
        """It is wide along each axis in which rows are neighbours in memory, so that warps use whole sectors."""
        kernel, tile = self._kernel, [1] * len(self._kernel.batch)

        def widen(axis: int, most_bytes: float) -> bool:
            wider = (*tile[:axis], min(2 * tile[axis], kernel.batch[axis]), *tile[axis + 1 :])
            size = prod(wider) * self._row_bytes
            fits = size <= min(most_bytes, self._shared_bytes / PADDING) and prod(wider) > prod(tile)
            if fits := fits and self._held_bytes(passes, wider) <= _MOST_HELD_BYTES:
                tile[axis] = wider[axis]
            return fits

        usual = _USUAL_TILE_BYTES // (1 if self._is_light else 2)  # the others take twice the registers
        large = sorted((x for x in kernel.accesses if self._shares[x] > 0.2), key=lambda x: -self._shares[x])
        across = [(x, axis) for x in large for axis, stride in enumerate(x.strides) if abs(stride) == 1]
        for stretch, most_bytes in ((SECTOR_BYTES, self._shared_bytes), (LINE_BYTES, usual)):
            while [x for x, axis in across if tile[axis] * x.item_bytes < stretch and widen(axis, most_bytes)]:
                pass
        for access, axis in across:  # a stretch that starts anywhere wastes a sector, so it should be long
            while self._is_unaligned(access) and tile[axis] < WARP and widen(axis, usual):
                pass
        for axis in sorted(range(len(tile)), key=lambda axis: abs(kernel.store.strides[axis])):
            while prod(tile) * self._row_bytes < _SMALLEST_TILE_BYTES and widen(axis, usual):
                pass
        return tuple(tile)

    def _is_unaligned(self, access: Access) -> bool:
        steps = [stride for stride in access.strides if abs(stride) != 1]
        return gcd(*steps, *access.filled_rows.tolist()) * access.item_bytes % SECTOR_BYTES != 0

    def _stages(self) -> Iterator[Stage]:
        *openings, closing = self._kernel.sweeps
        stages: list[Stage] = []
        for sweep, fourier in zip(openings, self._kernel.transforms, strict=True):
            first, *rest = self._passes(fourier)
            copy, fused = Stage(sweep.length, fourier=fourier, opening=sweep), replace(first, opening=sweep)
            # A real row is read in pairs, and half a spectrum from both ends.
            can_fuse = fourier.type != "IRFFT" and not is_packed(fourier)
            stages += [fused] if can_fuse and self._repays(fused, copy, 0) else [copy, first]
            stages += rest
        last, copy = stages[-1], Stage(closing.length, closing=closing)
        taken = {step.value[0] for step in closing.steps if step.op == "transformed"}
        can_fuse = "R" not in self._kernel.transforms[-1].type and taken == {tuple(range(last.count * last.radix))}
        fused = replace(last, closing=closing)
        if can_fuse and self._repays(fused, copy, self._cost(self._spread(last))):
            stages[-1] = fused
        else:
            stages.append(copy)
        before = stages[0]
        for stage in stages:  # one that touches no global memory follows the one before, which spares bank conflicts
            is_free = not self._accesses(stage)
            yield (before := replace(stage, axis=before.axis, across=before.across) if is_free else self._spread(stage))

    def _repays(self, fused: Stage, copy: Stage, others: float) -> bool:
        if len(copy.sweeps[0].steps) > _MANY_STEPS:
            return False
        return self._cost(self._spread(fused)) <= _STAGING_COST * (self._cost(self._spread(copy)) + others)

    def _spread(self, stage: Stage) -> Stage:
        """With the order of threads that touches the fewest sectors."""
        options = [
            replace(stage, axis=axis, across=across)
            for axis, extent in enumerate(self._tile)
            for across in range(2, extent + 1)
            if extent % across == 0 and any(abs(x.strides[axis]) == 1 for x in self._accesses(stage))
        ]
        return min([stage, *options], key=self._cost)

    def _accesses(self, stage: Stage) -> list[Access]:
        loads = [self._kernel.loads[n] for sweep in stage.sweeps for n in sweep.loads]
        return loads + [self._kernel.store] * (stage.closing is not None)

    def _weight(self, access: Access) -> float:
        """For each point. A small array stays in the cache."""
        repeats = self._kernel.points / prod(self._kernel.batch) / len(access.rows)
        whole = prod(self._kernel.batch) * len(access.rows) * access.item_bytes
        return min(self._kernel.touched_bytes(access) / whole + 0.1, 1) / repeats

    def _cost(self, stage: Stage) -> float:
        """In bytes for each request of a warp, from a few warps of different tiles."""
        items, warps = prod(self._tile) * stage.count, np.arange(_SAMPLED_WARPS)[:, None]
        starts = warps * items // _SAMPLED_WARPS // WARP * WARP
        digits, position = stage.place_of((starts + np.arange(WARP)).clip(max=items - 1), self._tile)
        batch = [
            (digit + warps % max(size // extent, 1) * extent)
            for digit, size, extent in zip(digits, self._kernel.batch, self._tile, strict=True)
        ]
        total = 0.0
        for access in self._accesses(stage):
            offsets = access.filled_rows[position + warps % stage.radix * stage.count]
            offsets = offsets + sum(index * stride for index, stride in zip(batch, access.strides, strict=True))
            addresses = np.sort(offsets * access.item_bytes)
            sectors, lines = (_distinct(addresses // unit) for unit in (SECTOR_BYTES, LINE_BYTES))
            total += self._weight(access) * (SECTOR_BYTES * sectors + _LINE_COST * lines)
        return total


def _distinct(sorted_rows: np.ndarray) -> float:
    return 1 + np.count_nonzero(np.diff(sorted_rows)) / len(sorted_rows)
