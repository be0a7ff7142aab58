"""A kernel as a loop over tiles, which stay in the cache. While one is transformed, the next is prefetched."""

from collections.abc import Iterator
from functools import reduce
from math import prod
from operator import add, mul

from llvmlite import ir

from hlotool.kernels.code import I64, POINTER, TYPES, Value
from hlotool.kernels.cpu import lanes
from hlotool.kernels.cpu.lanes import Way
from hlotool.kernels.cpu.memory import Group, Rows
from hlotool.kernels.cpu.schedule import Schedule
from hlotool.kernels.cpu.sweeping import Sweeper
from hlotool.kernels.cpu.transform import Callees, Transformer
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.cpu.work import Work
from hlotool.kernels.description import ELEMENT_BYTES, Access, Kernel, Shift
from hlotool.kernels.ops import Dft
from hlotool.kernels.sweeps import sweeps_of

_SMALL_SHARE = 3  # an array that is this many times smaller than the largest is not prefetched


def write_tiles(module: ir.Module, kernel: Kernel, schedule: Schedule) -> tuple[int, int, Callees]:
    """Writes `run_tiles(operands, results, work, first tile, last tile + 1)`.

    Gives the number of tiles, the work's bytes, and the functions that it calls.
    """
    count = schedule.vector_bytes // ELEMENT_BYTES[kernel.precision]
    code = VectorCode(module, "run_tiles", [POINTER, POINTER, POINTER, I64, I64], count)
    tiles = _Tiles(code, kernel, schedule) if kernel.ops else None
    code.builder.ret_void()
    return (tiles.count, tiles.work.bytes, tiles.callees) if tiles else (0, 0, {})


class _Tiles:
    """One thread takes a tile through every index of the serial axes, each of which is a *step*."""

    def __init__(self, code: VectorCode, kernel: Kernel, schedule: Schedule) -> None:
        self._code, self._kernel, self._axis, self._groups = code, kernel, schedule.axis, schedule.groups
        self._prefetches = schedule.prefetches
        self._transformers = {
            number: Transformer(op, kernel.precision, code.lanes, schedule.radix)
            for number, op in enumerate(kernel.ops)
            if isinstance(op, Dft)
        }
        self._counts = [*kernel.batch]
        self._counts[self._axis] = -(-kernel.batch[self._axis] // (self._groups * code.lanes))
        steps = prod(kernel.batch[axis] for axis in kernel.serial_axes)
        self._operands, self._results, work, first, limit = code.parameters
        self.count, self.work = prod(self._counts) // steps, Work(code, work, self._groups)

        with code.loop(limit * steps, first * steps) as step:
            batch, following = self._first_index(step), self._first_index((step + 1) % (self.count * steps))
            self._rows = (code.index(kernel.batch[self._axis]) - batch[self._axis]).at_most(self._groups * code.lanes)
            rows = {access: self._rows_of(access, batch) for access in kernel.accesses if self._is_swept(access)}
            # An operand that is overwritten is prefetched for its result.
            cold = (x for x in kernel.moving if self._is_streamed(x) and x.array not in self._warm_results)
            once = {lanes.interleaved(kernel).get(x, x): x for x in cold}.values()
            queue, wanted = self._queued([rows[x] if kernel.is_store(x) else self._rows_of(x, following) for x in once])
            sweeper = Sweeper(code, kernel, self.work, rows, self._each_group, self._transformers)
            for sweep in sweeps_of(kernel):
                sweeper.write(sweep, step % steps, steps)
                for number in (number for number in sweep.fills if number in self._transformers):
                    transformer, share = self._transformers[number], 8 * self._transformers[number].prefetches(wanted)
                    for group in self._each_group():
                        buffer = self.work.address(sweeper.buffers[number], group.number)
                        transformer.write(code, buffer, queue + group.number * share, wanted)
                    queue += self._groups * share

    @property
    def callees(self) -> Callees:
        return {name: write for each in self._transformers.values() for name, write in each.callees.items()}

    @property
    def _warm_results(self) -> set[int]:
        loaded = {access.array for access in self._kernel.moving}
        return {result for result, operand in self._kernel.binding.aliases if operand in loaded}

    def _is_swept(self, access: Access) -> bool:
        return access.array is None or access in self._kernel.moving

    def _is_streamed(self, access: Access) -> bool:
        kernel, way = self._kernel, lanes.way_of(self._kernel, access, self._axis)
        is_regular = way in (Way.ACROSS, Way.ALONG) and not lanes.shifts_along(kernel, access, self._axis)
        is_large = _SMALL_SHARE * kernel.array_of(access).bytes > max(array.bytes for array in kernel.arrays)
        return self._prefetches and bool(kernel.transforms) and is_regular and is_large

    def _first_index(self, step: Value) -> list[Value]:
        """Tiles follow one another in the order in which they are stored."""
        kernel, batch = self._kernel, {}
        for axis in sorted(
            range(len(self._counts)), key=lambda x: (x not in kernel.serial_axes, lanes.spacing(kernel, x))
        ):
            batch[axis], step = step % self._counts[axis], step // self._counts[axis]
        batch[self._axis] *= self._groups * self._code.lanes
        return [batch[axis] for axis in sorted(batch)]

    def _rows_of(self, access: Access, batch: list[Value]) -> Rows:
        kernel, by_lane = self._kernel, lanes.shifts_along(self._kernel, access, self._axis)
        shifts = [self._shift(shift, batch) for shift in access.shifts if shift not in by_lane]
        first = reduce(add, [*map(mul, batch, access.strides), *shifts])
        buffers = self._results if kernel.is_store(access) else self._operands
        table = self._lane_table(access, by_lane, batch) if by_lane else None
        return Rows(
            self._code, kernel, lanes.interleaved(kernel).get(access, access), self._axis, buffers, first, table
        )

    def _lane_table(self, access: Access, shifts: list[Shift], batch: list[Value]) -> Value:
        """The byte offset of each row of the tile. An empty lane repeats the last row's."""
        code, table = self._code, self.work.address(self.work.allocate(8 * self._code.lanes))
        with code.loop(self._groups * code.lanes) as lane:
            row = lane.at_most(self._rows - 1)
            own = [index + row if axis == self._axis else index for axis, index in enumerate(batch)]
            offset = reduce(add, (self._shift(shift, own) for shift in shifts), row * access.strides[self._axis])
            code.store(offset * self._kernel.array_of(access).item_bytes, table + lane * 8, 8)
        return table

    def _shift(self, shift: Shift, batch: list[Value]) -> Value:
        code, kernel, access = self._code, self._kernel, self._kernel.accesses[shift.access]
        assert access.array is not None
        array, indices = (
            kernel.array_of(access),
            code.load(self._operands + 8 * kernel.buffers_of(access.array)[0], POINTER),
        )
        offset = reduce(add, map(mul, batch, access.strides)) + int(access.offsets[0])
        start = code.op("sext", code.load(indices + offset * array.item_bytes, TYPES[array.element]), I64)
        return code.op("select", start < 0, code.index(0), start.at_most(shift.most)) * shift.stride

    def _queued(self, prefetched: list[Rows]) -> tuple[Value, int]:
        """Lists their cache lines. Gives the list, and how many each transform should prefetch."""
        code, lines = self._code, sum(rows.lines(self._groups) for rows in prefetched)
        wanted = -(-lines // (self._groups * max(len(self._transformers), 1)))
        taken = sum(transformer.prefetches(wanted) for transformer in self._transformers.values())
        queue = self.work.address(self.work.allocate(8 * max(taken, -(-lines // self._groups))))
        cursor = code.variable(POINTER)
        code.store(queue, cursor)

        def append(address: Value) -> None:
            code.store(address, end := code.load(cursor, POINTER), 8)
            code.store(end + 8, cursor)

        for rows in prefetched:
            for address in rows.each_line(self._groups):
                append(address)
        if (spare := self._groups * taken - lines) > 0:
            with code.loop(spare):
                append(queue)
        return queue, wanted

    def _each_group(self) -> Iterator[Group]:
        code, size, count = self._code, self._kernel.batch[self._axis], self._code.lanes
        tail = size % count
        is_even = size % (self._groups * count) == 0 or self._groups == 1
        with code.loop(self._groups if is_even else (self._rows + (count - 1)) // count) as number:
            yield Group(number, (self._rows - number * count).at_most(count) if tail else None, tail)
