"""A stencil as a loop over tiles. At each plane of a tile, every loop computes the rows that later ones read."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from math import prod
from operator import add

from llvmlite import ir

from hlotool.kernels.code import I64, POINTER, TYPES, Value
from hlotool.kernels.cpu.lanes import LINE_BYTES
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.description import ELEMENT_BYTES
from hlotool.kernels.ops import Index, Inside, Load, Shifted, Stage, Store, Taps
from hlotool.kernels.stencils.cpu_rows import Row, RowWriter
from hlotool.kernels.stencils.cpu_schedule import Schedule, rings, streamed_axis
from hlotool.kernels.stencils.description import Stencil
from hlotool.kernels.stencils.halos import Loop, loops_of, nearest, presence
from hlotool.kernels.stencils.indexing import evaluated_at, shifted_by, without_gaps, wrapped
from hlotool.layout import view as views
from hlotool.layout.piecewise import Piecewise


@dataclass(frozen=True)
class _Buffer:
    start: int
    pitches: tuple[int, ...]  # in bytes, for each outer axis
    planes: int
    loop: Loop


def write_tiles(module: ir.Module, stencil: Stencil, schedule: Schedule) -> tuple[int, int]:
    """Writes `run_tiles`, as for rows. Gives the number of tiles and the work's bytes."""
    lanes = schedule.vector_bytes // ELEMENT_BYTES[stencil.precision]
    code = VectorCode(module, "run_tiles", [POINTER, POINTER, POINTER, I64, I64], lanes)
    tiles = _Tiles(code, stencil, schedule)
    code.builder.ret_void()
    return tiles.count, tiles.work_bytes


class _Tiles:
    def __init__(self, code: VectorCode, stencil: Stencil, schedule: Schedule) -> None:
        self._code, self._stencil, self._tile, self._streamed = code, stencil, schedule.tile, streamed_axis(stencil)
        operands, results, self._work, first, limit = code.parameters
        counts = [-(-size // extent) for size, extent in zip(stencil.batch, self._tile, strict=True)]
        self.count, self.work_bytes, self._buffers = prod(counts), 0, dict[int, _Buffer]()
        self._allocate()
        self._arrays = [
            code.load(
                (operands if array < len(stencil.operands) else results) + 8 * stencil.buffers_of(array)[0], POINTER, 8
            )
            for array in range(len(stencil.arrays))
        ]
        with code.loop(limit, first) as tile:
            self._starts = [
                tile // stride % count * extent
                for stride, count, extent in zip(views.strides_of(counts), counts, self._tile, strict=True)
            ]
            self._stops = [
                (start + extent).at_most(size)
                for start, extent, size in zip(self._starts, self._tile, stencil.batch, strict=True)
            ]
            self._write_tile()

    def _allocate(self) -> None:
        planes = rings(self._stencil)
        for loop in loops_of(self._stencil):
            for stage in loop.sinks if loop.depth else ():
                # An odd number of lines spreads rows over the cache's sets.
                row = (-(-loop.shape[-1] * ELEMENT_BYTES[self._stencil.elements[stage]] // LINE_BYTES) | 1) * LINE_BYTES
                sizes = [extent + reach.width for extent, reach in zip(self._tile[:-1], loop.reach, strict=False)]
                sizes[self._streamed or 0] = planes[stage]
                pitches = tuple(row * stride for stride in views.strides_of(sizes))
                self._buffers[stage] = _Buffer(self.work_bytes, pitches, planes[stage], loop)
                self.work_bytes += row * prod(sizes)

    def _write_tile(self) -> None:
        code, axis, loops = self._code, self._streamed, loops_of(self._stencil)
        if axis is None:
            for loop in loops:
                self._write_rows(loop, None)
            return
        lead = max(loop.reach[axis].width for loop in loops)
        with code.loop(self._stops[axis], self._starts[axis] - lead) as plane:
            for loop in loops:
                with code.builder.if_then((self._starts[axis] - loop.reach[axis].width - 1 < plane).llvm):
                    self._write_rows(loop, plane + loop.reach[axis].high)

    def _write_rows(self, loop: Loop, plane: Value | None) -> None:
        """Each outer axis adds its terms to the addresses, outside the loops over later ones."""
        code, stencil = self._code, self._stencil
        rows = {key: self._row(key) for key in self._keys(loop)}
        masks: dict[Inside, Value] = {}
        with ExitStack() as nest:
            for axis in sorted(range(len(loop.shape) - 1), key=lambda axis: axis != self._streamed):
                virtual, index = nest.enter_context(self._along(loop, axis, plane))
                at = cache(partial(evaluated_at, code, index=index))
                for key, row in rows.items():
                    rows[key] = row._replace(address=row.address + self._term(key, axis, virtual, index, at))
                inside = (
                    op for number in loop.ops if isinstance(op := stencil.ops[number], Inside) and op.axis == axis
                )
                masks |= {op: code.splat(code.index(0) < at(presence(op.row))) for op in inside}
            chunk = (self._starts[-1], self._stops[-1]) if self._tile[-1] < stencil.batch[-1] else None
            RowWriter(code, stencil, loop, rows, masks).write(chunk)

    @contextmanager
    def _along(self, loop: Loop, axis: int, plane: Value | None) -> Iterator[tuple[Value, Value]]:
        """A virtual index and the real one, where the loop's grid has that."""
        code, (low, high), period = self._code, loop.reach[axis], self._stencil.batch[axis]
        with ExitStack() as nest:
            is_streamed = plane is not None and axis == self._streamed
            virtual = (
                plane
                if plane and is_streamed
                else nest.enter_context(code.loop(self._stops[axis] + high, self._starts[axis] + low))
            )
            index = wrapped(virtual, period, low) if (low, high) != (0, 0) else virtual
            if loop.shape[axis] < period:
                nest.enter_context(code.builder.if_then((index < loop.shape[axis]).llvm))
            if loop.gaps:
                nest.enter_context(
                    code.builder.if_then((code.index(0) < evaluated_at(code, loop.gaps[axis], index)).llvm)
                )
            yield virtual, index

    def _keys(self, loop: Loop) -> Iterator[int | Shifted | Stage]:
        """What the loop reads and writes: accesses by their numbers, and stages."""
        for op in (self._stencil.ops[number] for number in (*loop.ops, *loop.sinks)):
            if isinstance(op, Shifted | Stage):
                yield op
            elif isinstance(op, Load | Index | Store):
                yield op.access
            elif isinstance(op, Taps):
                yield from (op.signal, op.weights)

    def _stage_of(self, key: Shifted | Stage) -> int:
        return key.operands[0] if isinstance(key, Shifted) else self._stencil.ops.index(key)

    def _row(self, key: int | Shifted | Stage) -> Row:
        code, stencil = self._code, self._stencil
        if not isinstance(key, int):
            row = key.axes[-1] if isinstance(key, Shifted) else Piecewise.taking(range(key.shape[-1]))
            return Row(self._work + self._buffers[stage := self._stage_of(key)].start, row, stencil.elements[stage], 1)
        if (access := stencil.accesses[key]).array is None:
            return Row(code.index(0), access.row, "i64", 1)
        (element, parts, _), offsets = stencil.array_of(access), [code.index(0)]
        for shift in access.shifts:
            array = stencil.accesses[shift.access].array or 0
            offsets.append(
                shifted_by(code, code.load(self._arrays[array], TYPES[stencil.arrays[array].element]), shift)
            )
        return Row(
            self._arrays[access.array] + reduce(add, offsets) * stencil.array_of(access).item_bytes,
            access.row,
            element,
            parts,
        )

    def _term(
        self, key: int | Shifted | Stage, axis: int, virtual: Value, index: Value, at: Callable[[Piecewise], Value]
    ) -> Value:
        stencil = self._stencil
        if isinstance(key, int):
            access = stencil.accesses[key]
            return at(without_gaps(access.outer[axis])) * (
                1 if access.array is None else stencil.array_of(access).item_bytes
            )
        buffer = self._buffers[self._stage_of(key)]
        if isinstance(key, Shifted):
            virtual = virtual + at(nearest(key.axes[axis], stencil.batch[axis])[0]) - index
        place = virtual - self._starts[axis] - buffer.loop.reach[axis].low
        return (place % buffer.planes if axis == self._streamed else place) * buffer.pitches[axis]
