"""Shares a kernel's work among blocks and threads.

A block takes a *tile* of rows through *stages*. In a stage each thread reads a few numbers, does one butterfly on them
in registers, and writes them to shared memory for the next. Sweeps read and write global memory.
An *item* is one butterfly of one row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import gcd, prod
from typing import Any

import numpy as np

from hlotool.kernels import butterflies
from hlotool.kernels.description import ELEMENT_BYTES, Access, Kernel
from hlotool.kernels.knobs import Knobs, written
from hlotool.kernels.ops import Dft, Reduce, Store, Take
from hlotool.kernels.sweeps import Sweep, longest_buffer, most_live, sweeps_of

WARP, SECTOR_BYTES, LINE_BYTES = 32, 32, 128

_MOST_THREADS = 512  # each can then have 128 registers
_LIGHT, _HEAVY = 12, 32  # weights of a sweep. A heavier one is not repeated for each leg of a butterfly
HELD_BYTES = 128  # that a thread keeps in registers, as a rule
_MOST_HELD_BYTES, _MOST_PINNED_BYTES = 288, 512
_LARGEST_RADIX = {"f32": 16, "f64": 10}
_SMALLEST_TILE_BYTES, _USUAL_TILE_BYTES = 16 << 10, 64 << 10  # two of the latter share a multiprocessor
PADDING = 1.15  # of a tile in shared memory
_LINE_COST = 16  # in bytes, beside its sectors: memory is faster in long stretches
_STAGING_COST = 1.15  # one more trip through shared memory, as a factor on the global accesses
_SAMPLED_WARPS = 8
_FOLDED = 16  # elements that each pass of a reduction combines
THREADS = range(WARP, 1025, WARP)
KNOBS = ("tile", "threads", "resident", "radix", "fused")
_RESIDENT_THREADS = (1024, 768, 512, 256)  # which leave 64, 80, 128 and 255 registers to each

Tile = tuple[int, ...]  # rows along each batch axis


@dataclass(frozen=True)
class Stage:
    count: int  # items in a row
    radix: int = 1  # 1 for a sweep alone
    done: int = 1  # the product of the earlier radices of its transform
    op: int | None = None  # the transform or reduction that it is a pass of
    opening: Sweep | None = None  # gives its input, or is all that it does
    closing: Sweep | None = None  # takes its output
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
    def fills(self) -> list[int]:
        """The ops whose buffers it writes."""
        swept = [number for sweep in self.sweeps for number in sweep.fills if number != self.op]
        return swept + [self.op] * (self.op is not None and self.closing is None)  # type: ignore[list-item]

    @property
    def sources(self) -> list[int]:
        """Those whose buffers it reads."""
        swept = [number for sweep in self.sweeps for number in sweep.sources if number != self.op]
        return swept + [self.op] * (self.op is not None and self.opening is None)  # type: ignore[list-item]


@dataclass(frozen=True)
class Schedule:
    tile: Tile
    stages: tuple[Stage, ...]
    blocks: int
    threads: int
    shared_bytes: int  # that a block may use
    resident: int  # threads that should share a multiprocessor, which limits their registers
    radix: int  # the largest
    is_fused: bool  # sweeps may join the passes beside them
    cost: float  # 1 if every warp reads and writes whole lines

    def __str__(self) -> str:
        return written(
            tile=self.tile, threads=self.threads, resident=self.resident, radix=self.radix, fused=self.is_fused
        )


def residencies(knobs: Knobs) -> tuple[int, ...]:
    return (knobs.number("resident", 0, _RESIDENT_THREADS),) if "resident" in knobs else _RESIDENT_THREADS


def check_shared(knobs: Knobs, needed: int, most: int) -> None:
    if "tile" in knobs and needed > most:
        knobs.fail(f"its tile needs {needed} bytes of shared memory, and a block may have {most}")


def is_packed(dft: Dft) -> bool:
    """A real transform of even length runs as a complex one of half that length."""
    return "R" in dft.type and dft.length % 2 == 0 and dft.length > 2


def points_of(dft: Dft) -> int:
    return dft.length // 2 if is_packed(dft) else dft.length


def row_bytes(kernel: Kernel) -> int:
    """Of shared memory, before padding."""
    return most_live(kernel) * longest_buffer(kernel) * 2 * ELEMENT_BYTES[kernel.precision]


@lru_cache(256)
def schedule(kernel: Kernel, shared_bytes: int) -> Schedule:
    """`shared_bytes` is the most that a block may have. One row must fit."""
    return _Scheduler(kernel, shared_bytes).schedule()


def offers(kernel: Kernel, shared_bytes: int) -> Iterator[str]:
    """Some may not fit."""
    usual = schedule(kernel, shared_bytes)
    axis = max(range(len(usual.tile)), key=lambda axis: (usual.tile[axis], axis))
    for extent in (usual.tile[axis] // 2, 2 * usual.tile[axis]):
        yield written(tile=(*usual.tile[:axis], extent, *usual.tile[axis + 1 :]))
    yield from (written(threads=2 * usual.threads), written(radix=8), written(resident=512))
    if any(stage.op is not None and stage.sweeps for stage in usual.stages):
        yield written(fused=False)


class _Scheduler:
    def __init__(self, kernel: Kernel, shared_bytes: int) -> None:
        self._kernel, self._shared_bytes, self._sweeps = kernel, shared_bytes, sweeps_of(kernel)
        self._point_bytes, self._row_bytes = 2 * ELEMENT_BYTES[kernel.precision], row_bytes(kernel)
        self._store = max(filter(kernel.is_store, kernel.moving), key=kernel.touched_bytes)
        largest = max(map(kernel.touched_bytes, kernel.moving))
        self._shares = {x: kernel.touched_bytes(x) / largest for x in kernel.moving}
        is_one_complex = kernel.precision == "f32" and [x.type for x in kernel.transforms] in (["FFT"], ["IFFT"])
        self._is_light = is_one_complex and all(sweep.weight <= _LIGHT for sweep in self._sweeps)

    def schedule(self) -> Schedule:
        kernel, knobs = self._kernel, Knobs(self._kernel.knobs, KNOBS)
        self._radix = knobs.number("radix", _LARGEST_RADIX[kernel.precision], (4, 8, 10, 16))
        self._may_fuse = knobs.switch("fused", True)
        passes = [stage for n, op in enumerate(kernel.ops) if isinstance(op, Dft) for stage in self._passes(n)]
        largest = tuple(1 if axis in kernel.serial_axes else size for axis, size in enumerate(kernel.batch))
        self._tile = knobs.shape("tile", self._chosen_tile(passes), largest)
        check_shared(knobs, prod(self._tile) * self._row_bytes, self._shared_bytes)
        threads = knobs.number("threads", self._threads(passes, self._tile), THREADS)
        if (held := self._held_bytes(passes, self._tile, threads)) > _MOST_PINNED_BYTES and kernel.knobs:
            knobs.fail(f"each thread would hold {held} bytes, and has registers for {_MOST_PINNED_BYTES}")
        stages = tuple(self._spread_all(self._stages()))
        spent = sum(self._cost(stage) for stage in stages)
        moved = sum(self._weight(x) * self._item_bytes(x) for stage in stages for x in self._accesses(stage))
        tiles = [-(-size // extent) for size, extent in zip(kernel.batch, self._tile, strict=True)]
        blocks = prod(count for axis, count in enumerate(tiles) if axis not in kernel.serial_axes)
        cost = max(spent / (moved * WARP * (1 + _LINE_COST / LINE_BYTES)), 1)
        return Schedule(
            self._tile,
            stages,
            blocks,
            threads,
            self._shared_bytes,
            residencies(knobs)[0],
            self._radix,
            self._may_fuse,
            cost,
        )

    def _item_bytes(self, access: Access) -> int:
        return self._kernel.array_of(access).item_bytes

    def _passes(self, number: int) -> list[Stage]:
        op = self._kernel.ops[number]
        if isinstance(op, Reduce):
            length, passes = op.length, []
            while length > 1:
                passes.append(Stage(count := -(-length // _FOLDED), -(-length // count), op=number))
                length = count
            return passes
        assert isinstance(op, Dft)
        points = points_of(op)
        radices = sorted(butterflies.radices(points, self._radix), reverse=True)
        return [Stage(points // radix, radix, prod(radices[:i]), number) for i, radix in enumerate(radices)]

    def _threads(self, passes: list[Stage], tile: Tile) -> int:
        most = HELD_BYTES // self._point_bytes
        needed = max(-(-prod(tile) * stage.count // max(most // stage.radix, 1)) for stage in passes)
        return min(-(-needed // WARP) * WARP, _MOST_THREADS)

    def _held_bytes(self, passes: list[Stage], tile: Tile, threads: int) -> int:
        return self._point_bytes * max(-(-prod(tile) * stage.count // threads) * stage.radix for stage in passes)

    def _chosen_tile(self, passes: list[Stage]) -> Tile:
        """It is wide along each axis in which rows are neighbours in memory, so that warps use whole sectors."""
        kernel, tile = self._kernel, [1] * len(self._kernel.batch)

        def widen(axis: int, most_bytes: float) -> bool:
            wider = (*tile[:axis], min(2 * tile[axis], kernel.batch[axis]), *tile[axis + 1 :])
            size = prod(wider) * self._row_bytes
            fits = size <= min(most_bytes, self._shared_bytes / PADDING) and prod(wider) > prod(tile)
            if (
                fits := fits
                and axis not in kernel.serial_axes
                and self._held_bytes(passes, wider, self._threads(passes, wider)) <= _MOST_HELD_BYTES
            ):
                tile[axis] = wider[axis]
            return fits

        usual = _USUAL_TILE_BYTES // (1 if self._is_light else 2)  # the others take twice the registers
        large = sorted((x for x in kernel.moving if self._shares[x] > 0.2), key=lambda x: -self._shares[x])
        across = [(x, axis) for x in large for axis, stride in enumerate(self._strides(x)) if abs(stride) == 1]
        for stretch, most_bytes in ((SECTOR_BYTES, self._shared_bytes), (LINE_BYTES, usual)):
            while [x for x, axis in across if tile[axis] * self._item_bytes(x) < stretch and widen(axis, most_bytes)]:
                pass
        for access, axis in across:  # a stretch that starts anywhere wastes a sector, so it should be long
            while self._is_unaligned(access) and tile[axis] < WARP and widen(axis, usual):
                pass
        for axis in sorted(range(len(tile)), key=lambda axis: abs(self._store.strides[axis])):
            while prod(tile) * self._row_bytes < _SMALLEST_TILE_BYTES and widen(axis, usual):
                pass
        return tuple(tile)

    def _strides(self, access: Access) -> list[int]:
        """Indices are taken to count up, as those of a mirror image do but for their sign."""
        moves = [(self._kernel.accesses[shift.access].strides, shift.stride) for shift in access.shifts]
        return [own + sum(step for others, step in moves if others[axis]) for axis, own in enumerate(access.strides)]

    def _is_unaligned(self, access: Access) -> bool:
        steps = [stride for stride in access.strides if abs(stride) != 1] + [x.stride for x in access.shifts]
        return gcd(*steps, *access.offsets.tolist()) * self._item_bytes(access) % SECTOR_BYTES != 0

    def _stages(self) -> list[Stage]:
        """A sweep joins the first pass after it, or else the last one before it, where that repays."""
        stages: list[Stage] = []
        for sweep in self._sweeps:
            alone, passes = Stage(sweep.length, opening=sweep), [x for n in sweep.fills for x in self._passes(n)]
            if self._can_open(sweep) and self._repays(fused := replace(passes[0], opening=sweep), alone, 0):
                passes[0] = fused
            elif (
                stages
                and self._can_close(sweep, last := stages[-1])
                and self._repays(fused := replace(last, closing=sweep), alone, self._cost(self._spread(last)))
            ):
                stages[-1] = fused
            else:
                stages.append(alone)
            stages += passes
        return stages

    def _can_open(self, sweep: Sweep) -> bool:
        """A real row is read in pairs, and half a spectrum from both ends."""
        dft = self._kernel.ops[sweep.fills[0]] if len(sweep.fills) == 1 else None
        return isinstance(dft, Dft) and dft.type != "IRFFT" and not is_packed(dft)

    def _can_close(self, sweep: Sweep, last: Stage) -> bool:
        ops = self._kernel.ops
        if last.closing or last.op not in sweep.spent or not isinstance(dft := ops[last.op], Dft) or "R" in dft.type:
            return False
        takes = [op for number in sweep.ops if isinstance(op := ops[number], Take) and op.operands == (last.op,)]
        feeds_transform = any(isinstance(ops[number], Dft) for number in sweep.fills)
        return not feeds_transform and all(take.row.is_identity(dft.length) for take in takes)

    def _repays(self, fused: Stage, alone: Stage, others: float) -> bool:
        if alone.sweeps[0].weight > _HEAVY or not self._may_fuse:
            return False
        return self._cost(self._spread(fused)) <= _STAGING_COST * (self._cost(self._spread(alone)) + others)

    def _spread_all(self, stages: list[Stage]) -> Iterator[Stage]:
        before = stages[0]
        for stage in stages:  # one that touches no global memory follows the one before, which spares bank conflicts
            is_free = not self._accesses(stage)
            yield (before := replace(stage, axis=before.axis, across=before.across) if is_free else self._spread(stage))

    def _spread(self, stage: Stage) -> Stage:
        """With the order of threads that touches the fewest sectors."""
        options = [
            replace(stage, axis=axis, across=across)
            for axis, extent in enumerate(self._tile)
            for across in range(2, extent + 1)
            if extent % across == 0 and any(abs(self._strides(x)[axis]) == 1 for x in self._accesses(stage))
        ]
        return min([stage, *options], key=self._cost)

    def _accesses(self, stage: Stage) -> list[Access]:
        sinks = (self._kernel.ops[number] for sweep in stage.sweeps for number in sweep.sinks)
        numbers = [n for sweep in stage.sweeps for n in sweep.loads] + [x.access for x in sinks if isinstance(x, Store)]
        return [self._kernel.accesses[number] for number in numbers]

    def _weight(self, access: Access) -> float:
        """For each point. A small array stays in the cache."""
        points = prod(self._kernel.batch) * access.row.length
        share = self._kernel.touched_bytes(access) / (points * self._item_bytes(access))
        return min(share + 0.1, 1) * points / self._kernel.points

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
            offsets = access.offsets[position + warps % stage.radix * stage.count]
            offsets = offsets + sum(index * stride for index, stride in zip(batch, self._strides(access), strict=True))
            addresses = np.sort(offsets * self._item_bytes(access))
            sectors, lines = (_distinct(addresses // unit) for unit in (SECTOR_BYTES, LINE_BYTES))
            total += self._weight(access) * (SECTOR_BYTES * sectors + _LINE_COST * lines)
        return total


def _distinct(sorted_rows: np.ndarray) -> float:
    return 1 + np.count_nonzero(np.diff(sorted_rows)) / len(sorted_rows)
