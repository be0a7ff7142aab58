"""A kernel as the program of one block, which follows its schedule."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial, reduce
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np

from hlotool.kernels import butterflies
from hlotool.kernels.butterflies import Complex
from hlotool.kernels.code import I64, TYPES, Value
from hlotool.kernels.description import ELEMENT_BYTES, Access, Kernel, Shift
from hlotool.kernels.evaluating import Leaf, Parts, combined, evaluated
from hlotool.kernels.gpu.banks import Layout
from hlotool.kernels.gpu.buffers import placed, shared_bytes_of, writes_pairs
from hlotool.kernels.gpu.schedule import HELD_BYTES, Schedule, Stage, is_packed, points_of
from hlotool.kernels.gpu.threads import ThreadCode
from hlotool.kernels.ops import Dft, Index, Load, Reduce, Store, Take
from hlotool.kernels.sweeps import Sweep

Row = Callable[[np.ndarray], Parts]
"""Gives a thread its number of a row, from the index that each position would want."""


@dataclass
class _Item:
    """Past the end of the tile or of the batch, a thread repeats another's reads and writes nothing."""

    code: ThreadCode
    digits: list[Value]  # of its row in the tile
    position: Value
    exists: list[Value]  # conditions for lying in the tile
    _known: dict[Any, Value] = field(default_factory=dict)

    def look_up(self, numbers: np.ndarray, element: str = "i32") -> Value:
        """The legs of a butterfly mostly differ by a constant, and share the rest."""
        shape = numbers - numbers[0]
        found = self.once((shape.tobytes(), element), lambda: self.code.look_up(shape, self.position, element))
        return found + int(numbers[0])

    def test(self, truths: np.ndarray) -> Value:
        return self.code.index(0) < self.look_up(truths.astype(int))

    def once(self, key: Any, make: Callable[[], Value]) -> Value:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]


class _Write(NamedTuple):
    item: _Item
    sink: int
    indices: np.ndarray  # for each position
    parts: Parts


def write_block(code: ThreadCode, kernel: Kernel, schedule: Schedule) -> int:
    """Gives the bytes of shared memory that it uses. A block takes its tile through every index of the serial axes."""
    placements, slot_bytes = placed(kernel, schedule)
    steps = prod(kernel.batch[axis] for axis in kernel.serial_axes)
    with code.loop(steps) if steps > 1 else nullcontext(code.index(0)) as step:
        block = _Block(code, kernel, schedule, slot_bytes, step)
        for stage, block.placement in zip(schedule.stages, placements, strict=True):
            block.write(stage)
            if steps > 1 or stage is not schedule.stages[-1]:
                code.barrier()
    code.builder.ret_void()
    return shared_bytes_of(kernel, schedule)


class _Block:
    placement: Any  # of the stage that is being written

    def __init__(self, code: ThreadCode, kernel: Kernel, schedule: Schedule, slot_bytes: int, step: Value) -> None:
        self._code, self._kernel, self._schedule, self._precision = code, kernel, schedule, kernel.precision
        self._part_bytes, self._zero = ELEMENT_BYTES[kernel.precision], code.constant(kernel.precision, 0.0)
        self._slot_bytes, self._step = slot_bytes, step
        # Blocks that run together should be neighbours in every array, so axes along which memory is dense go first.
        spacing = [min(abs(x.strides[axis]) or np.inf for x in kernel.moving) for axis in range(len(kernel.batch))]
        first, rest = {}, {False: code.block, True: step}
        for axis in np.argsort(spacing, kind="stable").tolist():
            tiles, is_serial = -(-kernel.batch[axis] // schedule.tile[axis]), axis in kernel.serial_axes
            first[axis], rest[is_serial] = rest[is_serial] % tiles * schedule.tile[axis], rest[is_serial] // tiles
        self._first = [first[axis] for axis in sorted(first)]

    def write(self, stage: Stage) -> None:
        code, threads, items = self._code, self._schedule.threads, prod(self._schedule.tile) * stage.count
        loads = [self._kernel.accesses[number] for sweep in stage.sweeps for number in sweep.loads]
        held = {op for op in stage.fills if self.placement.is_in_place(op)}
        held |= {sink for sweep in stage.sweeps for sink in sweep.sinks if self._overwrites(sink, loads)}

        def computed(number: Value, may_lack: bool) -> list[_Write]:
            place = stage.place_of(number.at_most(items - 1) if may_lack else number, self._schedule.tile)
            return self._outputs(stage, _Item(code, *place, [number < items] if may_lack else []))

        unrolled = self._trips_at_once(stage, loads)
        if rounds := 0 if held or items <= 2 * unrolled * threads else items // (unrolled * threads):
            with code.loop(rounds) as round_:
                first = code.thread + round_ * (unrolled * threads)
                for writes in [computed(first + trip * threads, False) for trip in range(unrolled)]:
                    self._put(stage, writes)
        waiting = []
        for start in range(rounds * unrolled * threads, items, threads):
            writes = computed(code.thread + start, start + threads > items)
            self._put(stage, (write for write in writes if write.sink not in held))
            waiting.append([write for write in writes if write.sink in held])
        if held:
            code.barrier()  # all must have read before any writes
        for writes in waiting:
            self._put(stage, writes)

    def _overwrites(self, sink: int, loads: Sequence[Access]) -> bool:
        kernel, store = self._kernel, self._kernel.ops[sink]
        return isinstance(store, Store) and any(
            (kernel.accesses[store.access].array, load.array) in kernel.binding.aliases for load in loads
        )

    def _trips_at_once(self, stage: Stage, loads: Sequence[Access]) -> int:
        """Enough to have many loads under way, and few enough for the registers. The others are a loop."""
        size = sum(self._kernel.array_of(x).item_bytes for x in loads) + int(sum(x.weight for x in stage.sweeps)) // 4
        return max(HELD_BYTES // (max(size, 4 if stage.fills else 8) * stage.radix), 1)

    def _put(self, stage: Stage, writes: Iterable[_Write]) -> None:
        """Of one item."""
        code, kernel, by_place = self._code, self._kernel, dict[bool, list[_Write]]()
        for write in writes:
            by_place.setdefault(isinstance(kernel.ops[write.sink], Store), []).append(write)
        for is_global, alike in by_place.items():
            item, addresses = alike[0].item, [self._destination(stage, write) for write in alike]
            conditions = item.exists + (self._in_batch(item) if is_global else [])
            with (
                code.builder.if_then(reduce(partial(code.op, "and_"), conditions).llvm) if conditions else nullcontext()
            ):
                for write, address in zip(alike, addresses, strict=True):
                    code.write(self._accumulated(write, address), address, kernel.elements[write.sink])

    def _accumulated(self, write: _Write, address: Value) -> Parts:
        """The same thread wrote there in the step before."""
        code, store, element = self._code, self._kernel.ops[write.sink], self._kernel.elements[write.sink]
        if not (isinstance(store, Store) and store.function):
            return write.parts
        pairs = zip(code.read(address, element, len(write.parts)), write.parts, strict=True)
        return [
            code.op("select", self._step < 1, new, combined(code, store.function, element, old, new))
            for old, new in pairs
        ]

    def _outputs(self, stage: Stage, item: _Item) -> list[_Write]:
        writes: list[_Write] = []

        def swept(sweep: Sweep, indices: np.ndarray, own: Parts | None = None) -> Parts:
            """Gives the input of the stage's transform, and notes what goes elsewhere."""
            sinks = self._swept(sweep, item, indices, {stage.op: own} if own else {})
            for sink, parts in sinks.items():
                is_real = isinstance(self._kernel.ops[sink], Dft) and not writes_pairs(self._kernel, stage, sink)
                if sink != stage.op:
                    writes.append(_Write(item, sink, indices, [*parts, self._zero][:2] if is_real else parts))
            return sinks.get(stage.op, [])  # type: ignore[arg-type]

        if stage.op is None:
            swept(stage.sweeps[0], stage.inputs(0))
        elif isinstance(op := self._kernel.ops[stage.op], Reduce):
            writes.append(_Write(item, stage.op, stage.inputs(0), [self._folded(stage, stage.op, op, item)]))
        else:
            assert isinstance(op, Dft)
            row: Row = partial(swept, stage.opening) if stage.opening else partial(self._shared, item, stage.op)
            for leg, parts in enumerate(self._butterfly(stage, op, item, row)):
                if stage.closing:
                    swept(stage.closing, stage.outputs(leg), parts)
                else:
                    writes.append(_Write(item, stage.op, stage.outputs(leg), parts))
        return writes

    def _butterfly(self, stage: Stage, dft: Dft, item: _Item, row: Row) -> list[Parts]:
        if dft.type == "IRFFT" and stage.done == 1:
            row = partial(self._completed, item, dft, row)
        # With the two parts swapped, a forward transform is an inverse one.
        order = -1 if dft.type.startswith("I") else 1
        legs = [Complex(*[*row(stage.inputs(leg)), self._zero][:2][::order]) for leg in range(stage.radix)]
        if stage.done > 1:
            table = butterflies.roots(np.outer(range(1, stage.radix), range(stage.done)), stage.done * stage.radix)
            own = np.arange(stage.count) % stage.done
            legs[1:] = [z * self._root(item, table, own + leg * stage.done) for leg, z in enumerate(legs[1:])]
        return [[z.re, z.im][::order] for z in butterflies.dft(legs)]

    def _folded(self, stage: Stage, number: int, op: Reduce, item: _Item) -> Value:
        code, element = self._code, self._kernel.elements[number]
        length = min([op.length, *(x.count for x in self._schedule.stages if x.op == number and x.count > stage.count)])

        def leg(indices: np.ndarray) -> Value:
            return code.read(
                self._in_tile(item, self.placement.sources[number], indices.clip(max=length - 1)), element
            )[0]

        total = leg(stage.inputs(0))
        for indices in map(stage.inputs, range(1, stage.radix)):
            more = combined(code, op.function, element, total, leg(indices))
            total = more if indices.max() < length else code.op("select", item.test(indices < length), more, total)
        return total

    def _swept(
        self, sweep: Sweep, item: _Item, indices: np.ndarray, in_registers: dict[Any, Parts]
    ) -> dict[int, Parts]:
        fetched = dict[Any, Parts]()

        def read(op: Leaf) -> Value:
            if isinstance(op, Index):
                offset = self._offset(item, access := self._kernel.accesses[op.access])
                return self._code.op("trunc", offset + item.look_up(access.offsets[indices], "i64"), TYPES[op.element])
            if not isinstance(op, Load | Take):
                return item.test(op.row.table()[indices] >= 0)
            if (key := op.access if isinstance(op, Load) else (op.operands, op.row)) not in fetched:
                if isinstance(op, Load):
                    fetched[key] = self._loaded(item, self._kernel.accesses[op.access], indices)
                else:
                    (source,) = op.operands
                    fetched[key] = in_registers.get(source) or self._result(item, source, op.row.filled()[indices])
            return fetched[key][op.part]

        return evaluated(self._code, self._kernel, sweep, [read])[0]

    def _result(self, item: _Item, number: int, indices: np.ndarray) -> Parts:
        """Of a finished transform or reduction."""
        place, dft = self.placement.sources[number], self._kernel.ops[number]
        if not isinstance(dft, Dft):
            return self._code.read(self._in_tile(item, place, indices), self._kernel.elements[number])
        if not is_packed(dft):
            return self._shared(item, number, indices)
        if dft.type == "IRFFT":
            return self._code.read(self._in_tile(item, place, *np.divmod(indices, 2)), self._precision)
        half = points_of(dft)
        low, high = (self._shared(item, number, side % half) for side in (indices, half - indices))
        return self._joined(item, dft, low, high, indices, sign=1, scale=0.5)

    def _completed(self, item: _Item, dft: Dft, spectrum: Row, indices: np.ndarray) -> Parts:
        """What the complex transform starts from, given half a spectrum."""

        def with_real_edges(bins: np.ndarray) -> Parts:
            real, imaginary = spectrum(bins)
            return [real, self._code.op("select", item.test(2 * bins % dft.length == 0), self._zero, imaginary)]

        if is_packed(dft):
            low, high = with_real_edges(indices), with_real_edges(points_of(dft) - indices)
            return self._joined(item, dft, low, high, indices, sign=-1, scale=1)
        real, imaginary = with_real_edges(np.minimum(indices, dft.length - indices))
        return [real, self._code.op("select", item.test(2 * indices > dft.length), -imaginary, imaginary)]

    def _joined(
        self, item: _Item, dft: Dft, low: Parts, high: Parts, indices: np.ndarray, sign: int, scale: float
    ) -> Parts:
        """Goes between the spectrum of a real row and that of its samples in pairs, by way of mirror images."""
        turns = butterflies.roots(sign * np.arange(points_of(dft) + 1), dft.length) * sign * scale
        a, b = Complex(*low), Complex(*high).conjugate
        z = (a + b).scaled(scale) + (a - b).times_minus_i * self._root(item, turns, indices)
        return [z.re, z.im]

    def _root(self, item: _Item, roots: np.ndarray, indices: np.ndarray) -> Complex:
        address = self._code.table(roots, self._precision) + item.look_up(indices * 2 * self._part_bytes, "i64")
        return Complex(*self._code.read(address, self._precision, 2))

    def _shared(self, item: _Item, number: int, indices: np.ndarray) -> Parts:
        return self._code.read(self._in_tile(item, self.placement.sources[number], indices), self._precision, 2)

    def _in_tile(self, item: _Item, place: tuple[int, Layout], indices: np.ndarray, parts: Any = 0) -> Value:
        slot, layout = place
        start = item.once(layout, lambda: layout.start(item.digits) * (2 * self._part_bytes))
        offsets = slot * self._slot_bytes + (2 * layout.offsets(indices) + parts) * self._part_bytes
        return self._code.shared + (start + item.look_up(offsets))

    def _destination(self, stage: Stage, write: _Write) -> Value:
        if isinstance(store := self._kernel.ops[write.sink], Store):
            return self._in_array(write.item, self._kernel.accesses[store.access], write.indices)
        indices = np.divmod(write.indices, 2 if writes_pairs(self._kernel, stage, write.sink) else 1)
        return self._in_tile(write.item, self.placement.fills[write.sink], *indices)

    def _loaded(self, item: _Item, load: Access, indices: np.ndarray) -> Parts:
        (element, parts, _), address = self._kernel.array_of(load), self._in_array(item, load, indices)
        return self._code.read(address, element, parts, not self._kernel.is_overwritten(load))

    def _in_array(self, item: _Item, access: Access, indices: np.ndarray) -> Value:
        assert access.array is not None
        buffer, item_bytes = self._code.parameters[access.array], self._kernel.array_of(access).item_bytes
        row = item.once(
            (access.array, access.strides, access.shifts), lambda: buffer + self._offset(item, access) * item_bytes
        )
        return row + item.look_up(access.offsets[indices] * item_bytes, "i64")

    def _offset(self, item: _Item, access: Access) -> Value:
        """Of the item's row."""
        offsets = [self._code.wide(i) * stride for i, stride in zip(self._batch(item), access.strides, strict=True)]
        return reduce(add, [*offsets, *(self._shift(item, shift) for shift in access.shifts)])

    def _batch(self, item: _Item) -> Sequence[Value]:
        return [index.at_most(size - 1) if is_cut else index for index, size, is_cut in self._axes(item)]

    def _in_batch(self, item: _Item) -> list[Value]:
        return [index < size for index, size, is_cut in self._axes(item) if is_cut]

    def _axes(self, item: _Item) -> list[tuple[Value, int, bool]]:
        """The row's index along each, its size, and whether the last tile reaches past that."""
        axes = zip(self._first, item.digits, self._kernel.batch, self._schedule.tile, strict=True)
        return [(first + digit, size, size % extent != 0) for first, digit, size, extent in axes]

    def _shift(self, item: _Item, shift: Shift) -> Value:
        code, first = self._code, np.zeros(1, int)
        start = code.op("sext", self._loaded(item, self._kernel.accesses[shift.access], first)[0], I64)
        return code.op("select", start < 0, start * 0, start.at_most(shift.most)) * shift.stride
