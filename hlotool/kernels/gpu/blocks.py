"""A kernel as the program of one block, which follows its schedule."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from math import prod
from operator import add
from typing import Any

import numpy as np

from hlotool.kernels import butterflies, pointwise
from hlotool.kernels.butterflies import Complex
from hlotool.kernels.code import I64, Value
from hlotool.kernels.description import ELEMENT_BYTES, Access, Fourier, Kernel, Shift, Sweep, filled
from hlotool.kernels.gpu.banks import Layout, layout_between
from hlotool.kernels.gpu.schedule import HELD_BYTES, Schedule, Stage, is_packed, points_of
from hlotool.kernels.gpu.threads import ThreadCode

Parts = list[Value]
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


def write_block(code: ThreadCode, kernel: Kernel, schedule: Schedule, most_bytes: int) -> int:
    """Gives the bytes of shared memory that it uses."""
    point_bytes = 2 * ELEMENT_BYTES[kernel.precision]
    layouts = [layout_between(*pair, schedule.tile, point_bytes, most_bytes) for pair in pairwise(schedule.stages)]
    block = _Block(code, kernel, schedule)
    for number, stage in enumerate(schedule.stages):
        before = schedule.stages[number - 1].fourier if number else None
        block.write(stage, before, *[None, *layouts, None][number : number + 2])
    code.builder.ret_void()
    return point_bytes * max((layout.size for layout in layouts), default=0)


def _trips_at_once(stage: Stage, loads: Sequence[Access]) -> int:
    """Enough to have many loads under way, and few enough for the registers. The others are a loop."""
    size = sum(load.item_bytes for load in loads) + sum(len(sweep.steps) for sweep in stage.sweeps) // 4
    return max(HELD_BYTES // (max(size, 4 if stage.opening else 8) * stage.radix), 1)


class _Block:
    def __init__(self, code: ThreadCode, kernel: Kernel, schedule: Schedule) -> None:
        self._code, self._kernel, self._schedule, self._precision = code, kernel, schedule, kernel.precision
        self._part_bytes, self._zero = ELEMENT_BYTES[kernel.precision], code.constant(kernel.precision, 0.0)
        # Blocks that run together should be neighbours in every array, so axes along which memory is dense go first.
        spacing = [min(abs(x.strides[axis]) or np.inf for x in kernel.accesses) for axis in range(len(kernel.batch))]
        first, rest = {}, code.block
        for axis in np.argsort(spacing, kind="stable").tolist():
            tiles = -(-kernel.batch[axis] // schedule.tile[axis])
            first[axis], rest = rest % tiles * schedule.tile[axis], rest // tiles
        self._first = [first[axis] for axis in sorted(first)]
        self._shifts = {shift: self._shift(shift) for access in kernel.accesses for shift in access.shifts}

    def write(self, stage: Stage, before: Fourier | None, source: Layout | None, sink: Layout | None) -> None:
        """`before` is the transform of the stage that wrote the `source`."""
        code, threads, items = self._code, self._schedule.threads, prod(self._schedule.tile) * stage.count
        loads = [self._kernel.loads[number] for sweep in stage.sweeps for number in sweep.loads]
        is_in_place = (source and sink) or (stage.closing and any(self._kernel.overwritten in x.buffers for x in loads))

        def computed(number: Value, may_lack: bool) -> tuple[_Item, list[Parts]]:
            place = stage.place_of(number.at_most(items - 1) if may_lack else number, self._schedule.tile)
            item = _Item(code, *place, [number < items] if may_lack else [])
            return item, self._outputs(stage, item, before, source)

        unrolled = _trips_at_once(stage, loads)
        if rounds := 0 if is_in_place or items <= 2 * unrolled * threads else items // (unrolled * threads):
            with code.loop(rounds) as round_:
                first = code.thread + round_ * (unrolled * threads)
                for work in [computed(first + trip * threads, False) for trip in range(unrolled)]:
                    self._put(stage, sink, *work)
        starts = range(rounds * unrolled * threads, items, threads)
        rest: Iterable[tuple[_Item, list[Parts]]] = (computed(code.thread + x, x + threads > items) for x in starts)
        if is_in_place:
            rest = list(rest)  # all must have read before any writes
            code.barrier()
        for work in rest:
            self._put(stage, sink, *work)
        if sink:
            code.barrier()

    def _put(self, stage: Stage, sink: Layout | None, item: _Item, outputs: list[Parts]) -> None:
        code, addresses = self._code, [self._destination(stage, item, leg, sink) for leg in range(stage.radix)]
        conditions = item.exists + ([] if sink else self._in_batch(item))
        with code.builder.if_then(reduce(partial(code.op, "and_"), conditions).llvm) if conditions else nullcontext():
            for parts, address in zip(outputs, addresses, strict=True):
                code.write(parts, address, self._precision if sink else self._kernel.store.element)

    def _outputs(self, stage: Stage, item: _Item, before: Fourier | None, source: Layout | None) -> list[Parts]:
        """For each leg."""
        row: Row = partial(self._shared, item, source)
        if stage.opening or stage.radix == 1:
            result = partial(self._result, item, before, source)
            row = partial(self._swept, stage.sweeps[0], item, result)
        if stage.radix == 1:
            parts = row(stage.inputs(0))
            return [parts if stage.closing or stage.writes_pairs else [*parts, self._zero][:2]]
        assert stage.fourier
        if stage.fourier.type == "IRFFT" and stage.done == 1:
            row = partial(self._completed, item, stage.fourier, row)
        # With the two parts swapped, a forward transform is an inverse one.
        order = -1 if stage.fourier.type.startswith("I") else 1
        legs = [Complex(*[*row(stage.inputs(leg)), self._zero][:2][::order]) for leg in range(stage.radix)]
        if stage.done > 1:
            table = butterflies.roots(np.outer(range(1, stage.radix), range(stage.done)), stage.done * stage.radix)
            own = np.arange(stage.count) % stage.done
            legs[1:] = [z * self._root(item, table, own + leg * stage.done) for leg, z in enumerate(legs[1:])]
        outputs = [[z.re, z.im][::order] for z in butterflies.dft(legs)]
        if stage.closing is None:
            return outputs
        return [
            self._swept(stage.closing, item, lambda _, parts=parts: parts, stage.outputs(leg))  # type: ignore[misc]
            for leg, parts in enumerate(outputs)
        ]

    def _swept(self, sweep: Sweep, item: _Item, transformed: Row, indices: np.ndarray) -> Parts:
        values, fetched = list[Value](), dict[Any, Parts]()
        for step in sweep.steps:
            if step.op in ("load", "transformed"):
                origin, part = step.value
                if origin not in fetched:
                    is_load = step.op == "load"
                    fetched[origin] = (
                        self._loaded(item, origin, indices) if is_load else transformed(filled(origin)[indices])
                    )
                values.append(fetched[origin][part])
            elif step.op == "where":
                values.append(item.test(np.array(step.value)[indices]))
            else:
                values.append(pointwise.compute(self._code, sweep, step, values))
        return [values[result] for result in sweep.results]

    def _result(self, item: _Item, fourier: Any, source: Any, indices: np.ndarray) -> Parts:
        """Of a finished transform."""
        if not is_packed(fourier):
            return self._shared(item, source, indices)
        if fourier.type == "IRFFT":
            return self._code.read(self._in_tile(item, source, *np.divmod(indices, 2)), self._precision)
        half = points_of(fourier)
        low, high = (self._shared(item, source, side % half) for side in (indices, half - indices))
        return self._joined(item, fourier, low, high, indices, sign=1, scale=0.5)

    def _completed(self, item: _Item, fourier: Fourier, spectrum: Row, indices: np.ndarray) -> Parts:
        """What the complex transform starts from, given half a spectrum."""

        def with_real_edges(bins: np.ndarray) -> Parts:
            real, imaginary = spectrum(bins)
            return [real, self._code.op("select", item.test(2 * bins % fourier.length == 0), self._zero, imaginary)]

        if is_packed(fourier):
            low, high = with_real_edges(indices), with_real_edges(points_of(fourier) - indices)
            return self._joined(item, fourier, low, high, indices, sign=-1, scale=1)
        real, imaginary = with_real_edges(np.minimum(indices, fourier.length - indices))
        return [real, self._code.op("select", item.test(2 * indices > fourier.length), -imaginary, imaginary)]

    def _joined(
        self, item: _Item, fourier: Fourier, low: Parts, high: Parts, indices: np.ndarray, sign: int, scale: float
    ) -> Parts:
        """Goes between the spectrum of a real row and that of its samples in pairs, by way of mirror images."""
        turns = butterflies.roots(sign * np.arange(points_of(fourier) + 1), fourier.length) * sign * scale
        a, b = Complex(*low), Complex(*high).conjugate
        z = (a + b).scaled(scale) + (a - b).times_minus_i * self._root(item, turns, indices)
        return [z.re, z.im]

    def _root(self, item: _Item, roots: np.ndarray, indices: np.ndarray) -> Complex:
        address = self._code.table(roots, self._precision) + item.look_up(indices * 2 * self._part_bytes, "i64")
        return Complex(*self._code.read(address, self._precision, 2))

    def _shared(self, item: _Item, layout: Any, indices: np.ndarray) -> Parts:
        return self._code.read(self._in_tile(item, layout, indices), self._precision, 2)

    def _in_tile(self, item: _Item, layout: Layout, indices: np.ndarray, parts: Any = 0) -> Value:
        start = item.once(layout, lambda: layout.start(item.digits) * (2 * self._part_bytes))
        return self._code.shared + (start + item.look_up((2 * layout.offsets(indices) + parts) * self._part_bytes))

    def _destination(self, stage: Stage, item: _Item, leg: int, sink: Layout | None) -> Value:
        if sink is None:
            return self._in_array(item, self._kernel.store, self._code.parameters[-1], stage.outputs(leg))
        return self._in_tile(item, sink, *np.divmod(stage.outputs(leg), 2 if stage.writes_pairs else 1))

    def _loaded(self, item: _Item, number: int, indices: np.ndarray) -> Parts:
        load = self._kernel.loads[number]
        address = self._in_array(item, load, self._code.parameters[load.buffers[0]], indices)
        return self._code.read(address, load.element, load.parts, self._kernel.overwritten not in load.buffers)

    def _in_array(self, item: _Item, access: Access, buffer: Value, indices: np.ndarray) -> Value:
        def row() -> Value:
            offsets = [self._code.wide(i) * stride for i, stride in zip(self._batch(item), access.strides, strict=True)]
            return buffer + reduce(add, [*offsets, *(self._shifts[x] for x in access.shifts)]) * access.item_bytes

        return item.once((access, buffer), row) + item.look_up(access.filled_rows[indices] * access.item_bytes, "i64")

    def _batch(self, item: _Item) -> Sequence[Value]:
        return [index.at_most(size - 1) if is_cut else index for index, size, is_cut in self._axes(item)]

    def _in_batch(self, item: _Item) -> list[Value]:
        return [index < size for index, size, is_cut in self._axes(item) if is_cut]

    def _axes(self, item: _Item) -> list[tuple[Value, int, bool]]:
        """The row's index along each, its size, and whether the last tile reaches past that."""
        axes = zip(self._first, item.digits, self._kernel.batch, self._schedule.tile, strict=True)
        return [(first + digit, size, size % extent != 0) for first, digit, size, extent in axes]

    def _shift(self, shift: Shift) -> Value:
        code, scalar = self._code, self._kernel.loads[shift.load]
        start = code.op("sext", code.read(code.parameters[scalar.buffers[0]], scalar.element)[0], I64)
        return code.op("select", start < 0, start * 0, start.at_most(shift.most)) * shift.stride
