"""A kernel as a loop over tiles. A tile is a few vectors of neighbouring rows, which stay in the cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod
from operator import add, mul

from llvmlite import ir

from hlotool.kernels import lanes, pointwise
from hlotool.kernels.code import I64, POINTER, TYPES, Value
from hlotool.kernels.cpu.memory import Array, Group, Parts
from hlotool.kernels.cpu.transform import Callees, Transformer
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.description import ELEMENT_BYTES, Access, Kernel, Shift, Sweep
from hlotool.kernels.lanes import LINE_BYTES, Way

_TILE_BYTES = 256 << 10
_STRETCH_BYTES = 256  # of memory at each index of a tile. Timed: less suffers from large strides, more leaves the cache
_CACHED_BYTES = 1 << 20  # a larger array is prefetched
_MOST_INLINED = 24  # steps of a sweep that is repeated for each row of a transposed block


@dataclass(frozen=True)
class _Work:
    """A part of the work memory, which holds one value for each group of a tile."""

    start: int
    group_bytes: int
    places: Sequence[int]  # of each index


def write_tiles(module: ir.Module, kernel: Kernel, vector_bytes: int) -> tuple[int, int, Callees]:
    """Writes `run_tiles(operands, results, work, first tile, last tile + 1)`.

    Gives the number of tiles, the work's bytes, and the functions that it calls.
    """
    code = VectorCode(
        module, "run_tiles", [POINTER, POINTER, POINTER, I64, I64], vector_bytes // ELEMENT_BYTES[kernel.precision]
    )
    tiles = _Tiles(code, kernel) if kernel.sweeps else None
    code.builder.ret_void()
    return (tiles.count, tiles.work_bytes, tiles.callees) if tiles else (0, 0, {})


class _Tiles:
    def __init__(self, code: VectorCode, kernel: Kernel) -> None:
        self._code, self._kernel, self._lanes = code, kernel, code.lanes
        self._vector = code.lanes * ELEMENT_BYTES[kernel.precision]
        self._axis = lanes.lane_axis(kernel)
        self._transformers = [Transformer(fourier, kernel.precision, self._lanes) for fourier in kernel.transforms]
        self._groups = self._groups_per_tile()
        self._counts = [*kernel.batch]
        self._counts[self._axis] = -(-kernel.batch[self._axis] // (self._groups * self._lanes))
        self.count, self.work_bytes = prod(self._counts), 0

        operands, results, self._work, first, limit = code.parameters
        self._shifts = {shift: self._shift(shift, operands) for x in kernel.accesses for shift in x.shifts}
        with code.loop(limit, first) as tile:
            batch = self._first_index(tile)
            self._rows = (code.index(kernel.batch[self._axis]) - batch[self._axis]).at_most(self._groups * self._lanes)
            self._loads = {n: self._array(x, operands, batch) for n, x in enumerate(kernel.loads) if x in kernel.swept}
            result, following = self._array(kernel.store, results, batch), self._first_index((tile + 1) % self.count)
            coming = [self._array(load, operands, following) for load in kernel.swept if self._is_streamed(load)]
            is_cold = self._is_streamed(kernel.store) and not any(kernel.overwritten in x.buffers for x in kernel.swept)
            self._write_tile(result, [*coming, result] if is_cold else coming)

    @property
    def callees(self) -> Callees:
        return {name: write for transformer in self._transformers for name, write in transformer.callees.items()}

    def _groups_per_tile(self) -> int:
        kernel, vectors = self._kernel, -(-self._kernel.batch[self._axis] // self._lanes)
        if not kernel.transforms:
            return vectors  # a copy keeps nothing in the cache, and reads best in long stretches
        across = [x for x in kernel.accesses if lanes.way_of(kernel, x, self._axis) is Way.ACROSS]
        if not (large := [x.item_bytes for x in across if x.bytes > _TILE_BYTES]):
            return 1
        fitting = _TILE_BYTES // sum(transformer.bytes for transformer in self._transformers)
        most = max(min(_STRETCH_BYTES // (min(large) * self._lanes), fitting), LINE_BYTES // self._vector // 2, 1)
        return -(-vectors // -(-vectors // most))

    def _first_index(self, tile: Value) -> list[Value]:
        """Tiles follow one another in the order in which they are stored."""
        batch = {}
        for axis in sorted(range(len(self._counts)), key=lambda axis: abs(self._kernel.store.strides[axis])):
            batch[axis], tile = tile % self._counts[axis], tile // self._counts[axis]
        batch[self._axis] *= self._groups * self._lanes
        return [batch[axis] for axis in sorted(batch)]

    def _array(self, access: Access, buffers: Value, batch: list[Value]) -> Array:
        offsets = [*map(mul, batch, access.strides), *(self._shifts[shift] for shift in access.shifts)]
        way = lanes.way_of(self._kernel, access, self._axis)
        return Array(self._code, access, way, self._axis, buffers, reduce(add, offsets))

    def _shift(self, shift: Shift, operands: Value) -> Value:
        code, scalar = self._code, self._kernel.loads[shift.load]
        start = code.load(code.load(operands + 8 * scalar.buffers[0], POINTER), TYPES[scalar.element])
        start = code.op("sext", start, I64)
        return code.op("select", start < 0, code.index(0), start.at_most(shift.most)) * shift.stride

    def _is_streamed(self, access: Access) -> bool:
        return access.bytes > _CACHED_BYTES and lanes.way_of(self._kernel, access, self._axis) in (
            Way.ACROSS,
            Way.ALONG,
        )

    def _queued(self, arrays: list[Array]) -> tuple[Value, int]:
        """Lists the cache lines of these arrays. Gives the list, and how many each transform should prefetch."""
        code, lines = self._code, sum(array.lines(self._groups) for array in arrays)
        wanted = -(-lines // (self._groups * len(self._transformers)))
        taken = sum(transformer.prefetches(wanted) for transformer in self._transformers)
        queue = self._work + self._allocate(8 * max(taken, -(-lines // self._groups)), ()).start
        cursor = code.variable(POINTER)
        code.store(queue, cursor)

        def append(address: Value) -> None:
            code.store(address, end := code.load(cursor, POINTER), 8)
            code.store(end + 8, cursor)

        for array in arrays:
            for address in array.each_line(self._groups):
                append(address)
        if (spare := self._groups * taken - lines) > 0:
            with code.loop(spare):
                append(queue)
        return queue, wanted

    def _write_tile(self, result: Array, prefetched: list[Array]) -> None:
        if not self._transformers:
            self._sweep_out(result, self._kernel.sweeps[-1], None)
            return
        transformed, (queue, wanted) = None, self._queued(prefetched)
        for sweep, transformer in zip(self._kernel.sweeps, self._transformers, strict=False):
            work = self._allocate(transformer.bytes, transformer.input_places)
            self._sweep_into(work, sweep, transformed)
            for group in self._each_group():
                own = queue + group.number * (8 * transformer.prefetches(wanted))
                transformer.write(self._code, self._address(work, group), own, wanted)
            queue += self._groups * 8 * transformer.prefetches(wanted)
            transformed = _Work(work.start, work.group_bytes, transformer.output_places)
        self._sweep_out(result, self._kernel.sweeps[-1], transformed)

    def _sweep_into(self, work: _Work, sweep: Sweep, transformed: _Work | None) -> None:
        copied = self._copied_load(sweep)
        if copied and copied.way is Way.ALONG:
            for group in self._each_group():
                copied.load_rows(group, partial(self._put, work, group))
            return
        value_at = self._evaluator(sweep, transformed)
        with self._code.loop(sweep.length) as index:
            value = value_at(index)
            for group in self._each_group():
                self._put(work, group, index, value(group))

    def _sweep_out(self, result: Array, sweep: Sweep, transformed: _Work | None) -> None:
        if result.way is not Way.ALONG:
            value_at = self._evaluator(sweep, transformed)
            with self._code.loop(sweep.length) as index:
                value, row = value_at(index), result.row(index)
                for group in self._each_group():
                    result.store(value(group), row, group)
        elif any(self._loads[number].way is not Way.SAME for number in sweep.loads) or len(sweep.steps) > _MOST_INLINED:
            work = self._plain_work(sweep.length, len(sweep.results))
            self._sweep_into(work, sweep, transformed)
            for group in self._each_group():
                result.store_rows(group, partial(self._get, work, len(sweep.results), group))
        else:
            value_at = self._evaluator(sweep, transformed)
            for group in self._each_group():
                result.store_rows(group, lambda index, group=group: value_at(index)(group))  # type: ignore[misc]

    def _copied_load(self, sweep: Sweep) -> Array | None:
        """The array that the sweep only copies, if that is all it does."""
        steps = [sweep.steps[result] for result in sweep.results]
        number = steps[0].value[0] if steps[0].op == "load" else None
        is_copy = all(step.op == "load" and step.value == (number, part) for part, step in enumerate(steps))
        return (
            self._loads[number]
            if number is not None and is_copy and self._kernel.loads[number].parts == len(steps)
            else None
        )

    def _evaluator(self, sweep: Sweep, transformed: _Work | None) -> Callable[[Value], Callable[[Group], Parts]]:
        """Transposes the arrays that need it now. What it gives takes an index, and then a group."""
        code, staged = self._code, {}
        for number in sweep.loads:
            if self._loads[number].way is Way.ALONG:
                staged[number] = self._plain_work(sweep.length, self._kernel.loads[number].parts)
                for group in self._each_group():
                    self._loads[number].load_rows(group, partial(self._put, staged[number], group))

        def value(index: Value, rows: dict[int, Value], group: Group) -> Parts:
            loaded = {number: self._loads[number].load(row, group) for number, row in rows.items()}
            loaded |= {n: self._get(work, self._kernel.loads[n].parts, group, index) for n, work in staged.items()}
            values: list[Value] = []
            for step in sweep.steps:
                if step.op == "load":
                    values.append(loaded[step.value[0]][step.value[1]])
                elif step.op == "transformed":
                    assert transformed
                    taken = replace(transformed, places=[transformed.places[i or 0] for i in step.value[0]])
                    values.append(self._get(taken, step.value[1] + 1, group, index)[-1])
                elif step.op == "where":
                    values.append(code.splat(code.index(0) < code.look_up(list(map(int, step.value)), index)))
                else:
                    values.append(pointwise.compute(code, sweep, step, values))
            return [values[result] for result in sweep.results]

        direct = [number for number in sweep.loads if number not in staged]
        return lambda index: partial(value, index, {number: self._loads[number].row(index) for number in direct})

    def _each_group(self) -> Iterator[Group]:
        code, size = self._code, self._kernel.batch[self._axis]
        tail = size % self._lanes
        is_even = size % (self._groups * self._lanes) == 0 or self._groups == 1
        with code.loop(self._groups if is_even else (self._rows + (self._lanes - 1)) // self._lanes) as number:
            yield Group(number, (self._rows - number * self._lanes).at_most(self._lanes) if tail else None, tail)

    def _plain_work(self, length: int, parts: int) -> _Work:
        size = parts * self._vector
        return self._allocate(length * size, range(0, length * size, size))

    def _allocate(self, size: int, places: Sequence[int]) -> _Work:
        lines = -(-size // LINE_BYTES) | 1  # an odd number spreads the groups over the cache's sets
        work = _Work(self.work_bytes, lines * LINE_BYTES, places)
        self.work_bytes += self._groups * work.group_bytes
        return work

    def _address(self, work: _Work, group: Group) -> Value:
        return self._work + work.start + group.number * work.group_bytes

    def _put(self, work: _Work, group: Group, index: Value, parts: Parts) -> None:
        address = self._address(work, group) + self._code.look_up(work.places, index)
        for number, part in enumerate(parts):
            self._code.store(part, address + number * self._vector, self._vector)

    def _get(self, work: _Work, parts: int, group: Group, index: Value) -> Parts:
        code, address = self._code, self._address(work, group) + self._code.look_up(work.places, index)
        vector = code.type_of(self._kernel.precision)
        return [code.load(address + part * self._vector, vector, self._vector) for part in range(parts)]
