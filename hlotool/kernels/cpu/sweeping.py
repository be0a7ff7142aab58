"""Writes the sweeps of one tile, between its arrays and its work buffers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial, reduce
from math import gcd

from hlotool.kernels.code import Value
from hlotool.kernels.cpu.lanes import Way, interleaved
from hlotool.kernels.cpu.memory import Group, Rows
from hlotool.kernels.cpu.transform import Transformer
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.cpu.work import Buffer, Work
from hlotool.kernels.description import Access, Kernel
from hlotool.kernels.evaluating import Leaf, Parts, combined, evaluated
from hlotool.kernels.ops import Index, Load, Map, Reduce, Store, Take
from hlotool.kernels.scalars import SCALARS
from hlotool.kernels.sweeps import Sweep

_MOST_INLINED = 24  # the weight of a sweep that is repeated for each row of a transposed block
_INTERLEAVED = 4  # elements of a sweep that calls a library, to hide the latency
_FOLDED = 8  # elements that each pass of a reduction combines. A running sum would round more, and wait on itself


class Sweeper:
    def __init__(
        self,
        code: VectorCode,
        kernel: Kernel,
        work: Work,
        rows: Mapping[Access, Rows],
        each_group: Callable[[], Iterator[Group]],
        transformers: Mapping[int, Transformer],
    ) -> None:
        self._code, self._kernel, self._work, self._each_group = code, kernel, work, each_group
        self._rows = {number: rows[access] for number, access in enumerate(kernel.accesses) if access in rows}
        self._transformers = transformers
        self._wholes = {n: interleaved(kernel)[x] for n, x in enumerate(kernel.accesses) if x in interleaved(kernel)}
        self._joined: dict[Access, Buffer] = {}
        # These last from one step to the next, so they are allocated before anything is released.
        self.buffers = {
            number: self._staging(op.access)
            for number, op in enumerate(kernel.ops)
            if isinstance(op, Store) and op.function
        }

    def write(self, sweep: Sweep, step: Value, steps: int) -> None:
        """Leaves each transform's input in its buffer."""
        stores = {n: op for n in sweep.sinks if isinstance(op := self._kernel.ops[n], Store)}
        if self._is_inlined(sweep, stores):
            for group in self._each_group():
                self._rows[stores[sweep.sinks[0]].access].store_rows(group, partial(self._inlined, sweep, group))
        else:
            self._allocate(sweep, stores)
            self._fill(sweep, step)
        for number in sweep.spent:
            self._work.release(self.buffers.pop(number))
        for number in sweep.fills:
            if isinstance(op := self._kernel.ops[number], Reduce):
                self._reduce(op, self.buffers[number])
        for number, store in stores.items():
            if store.function:
                with self._code.builder.if_then((self._code.index(steps - 2) < step).llvm):
                    self._store(store, self.buffers[number])
            elif whole := self._wholes.pop(store.access, None):
                del self.buffers[number]
                if whole not in self._wholes.values():
                    self._store(store, self._joined[whole])
                    self._work.release(self._joined.pop(whole))
            elif number in self.buffers:
                self._store(store, self.buffers[number])
                self._work.release(self.buffers.pop(number))

    def _is_inlined(self, sweep: Sweep, stores: Mapping[int, Store]) -> bool:
        """Whether it is a short way from buffers to one transposed store."""
        is_alone = [(self._rows[x.access].way, x.function) for x in stores.values()] == [(Way.ALONG, "")] * len(
            sweep.sinks
        )
        reads_little = all(self._rows[load].way is Way.SAME for load in sweep.loads)
        is_joined = any(x.access in self._wholes for x in stores.values())
        return is_alone and not is_joined and len(stores) == 1 and reads_little and sweep.weight <= _MOST_INLINED

    def _inlined(self, sweep: Sweep, group: Group, index: Value) -> Parts:
        read = self._reader({number: self._rows[number].row(index) for number in sweep.loads}, {}, index, group)
        return evaluated(self._code, self._kernel, sweep, [read])[0][sweep.sinks[0]]

    def _allocate(self, sweep: Sweep, stores: Mapping[int, Store]) -> None:
        for number in sweep.sinks:
            element = self._kernel.elements[number]
            if transformer := self._transformers.get(number):
                self.buffers[number] = self._work.allocate(transformer.bytes, element, transformer.input_places)
            elif number not in stores:
                self.buffers[number] = self._work.in_order(sweep.length, element, 1)
            elif stores[number].access in self._wholes:
                self.buffers[number] = self._turn(stores[number].access)
            elif self._rows[stores[number].access].way is Way.ALONG and not stores[number].function:
                self.buffers[number] = self._staging(stores[number].access)

    def _staging(self, number: int) -> Buffer:
        array = self._kernel.array_of(access := self._kernel.accesses[number])
        return self._work.in_order(access.row.length, array.element, array.parts)

    def _turn(self, number: int) -> Buffer:
        """A store's places in the buffer of the whole row."""
        whole, access = self._wholes[number], self._kernel.accesses[number]
        if whole not in self._joined:
            array = self._kernel.array_of(whole)
            self._joined[whole] = self._work.in_order(whole.row.length, array.element, array.parts)
        places = self._joined[whole].places
        return replace(self._joined[whole], places=[places[x] for x in (access.offsets - whole.offsets[0]).tolist()])

    def _fill(self, sweep: Sweep, step: Value) -> None:
        transposed = [number for number in sweep.loads if self._rows[number].way is Way.ALONG]
        is_copy = transposed and self._only_copies(sweep)
        staged = {number: self.buffers[sweep.sinks[0]] if is_copy else self._staging(number) for number in transposed}
        for number, buffer in staged.items():
            for group in self._each_group():
                self._rows[number].load_rows(group, partial(self._work.put, buffer, group.number))
        if is_copy:
            return
        stores = {
            n: op.access for n in sweep.sinks if isinstance(op := self._kernel.ops[n], Store) and n not in self.buffers
        }
        direct = [*(number for number in sweep.loads if number not in staged), *stores.values()]
        calls = any(isinstance(op := self._kernel.ops[n], Map) and SCALARS[op.function].library for n in sweep.ops)
        count = gcd(sweep.length, _INTERLEAVED) if calls else 1
        with self._code.loop(sweep.length // count) as trip:
            indices = [trip * count + place for place in range(count)]
            rows = [{number: self._rows[number].row(index) for number in direct} for index in indices]
            for group in self._each_group():
                reads = [self._reader(*pair, group) for pair in zip(rows, [staged] * count, indices, strict=True)]
                for index, row, sinks in zip(
                    indices, rows, evaluated(self._code, self._kernel, sweep, reads), strict=True
                ):
                    for sink, parts in sinks.items():
                        if sink in stores:
                            self._rows[stores[sink]].store(parts, row[stores[sink]], group)
                        else:
                            self._put(sink, group, index, parts, step)
        for buffer in staged.values():
            self._work.release(buffer)

    def _only_copies(self, sweep: Sweep) -> bool:
        """Whether it takes one load, unchanged, to one transform or reduction."""
        kernel, (number, *_) = self._kernel, sweep.loads
        whole = [Load(number, part) for part in range(kernel.array_of(kernel.accesses[number]).parts)]
        return (
            sweep.fills == sweep.sinks[:1] == sweep.sinks
            and [kernel.ops[x] for x in kernel.ops[sweep.sinks[0]].operands] == whole
        )

    def _put(self, sink: int, group: Group, index: Value, parts: Parts, step: Value) -> None:
        code, buffer, op = self._code, self.buffers[sink], self._kernel.ops[sink]
        if isinstance(op, Store) and op.function:
            totals = [self._work.get(buffer, group.number, index, part) for part in range(len(parts))]
            totals = [combined(code, op.function, buffer.element, *pair) for pair in zip(totals, parts, strict=True)]
            parts = [code.op("select", step < 1, *pair) for pair in zip(parts, totals, strict=True)]
        self._work.put(buffer, group.number, index, parts)

    def _reader(
        self, rows: Mapping[int, Value], staged: Mapping[int, Buffer], index: Value, group: Group
    ) -> Callable[[Leaf], Value]:
        """`rows` are the addresses of the loads that are not staged."""
        code, work = self._code, self._work
        loaded = cache(lambda number: self._rows[number].load(rows[number], group))

        def read(op: Leaf) -> Value:
            if isinstance(op, Load):
                is_staged = op.access in staged
                return (
                    work.get(staged[op.access], group.number, index, op.part)
                    if is_staged
                    else loaded(op.access)[op.part]
                )
            if isinstance(op, Index):
                return self._rows[op.access].offsets(index, group, op.element)
            if isinstance(op, Take):
                return work.get(self._taken(op), group.number, index, op.part)
            return code.splat(code.index(0) < code.look_up((op.row.table() >= 0).astype(int).tolist(), index))

        return read

    def _taken(self, take: Take) -> Buffer:
        (source,) = take.operands
        places = self._transformers[source].output_places if source in self._transformers else [0]
        return replace(self.buffers[source], places=[places[index] for index in take.row.filled().tolist()])

    def _reduce(self, op: Reduce, buffer: Buffer) -> None:
        """Leaves the result at index 0."""
        code, length = self._code, op.length

        def fold(group: Group, indices: list[Value]) -> None:
            values = [self._work.get(buffer, group.number, index, 0) for index in indices]
            self._work.put(
                buffer, group.number, indices[0], [reduce(partial(combined, code, op.function, buffer.element), values)]
            )

        for group in self._each_group():
            while length > 1:
                count = length // (legs := min(_FOLDED, length))
                with code.loop(count) as index:
                    fold(group, [index + leg * count for leg in range(legs)])
                fold(group, [code.index(index) for index in (0, *range(legs * count, length))])
                length = count

    def _store(self, store: Store, buffer: Buffer) -> None:
        rows, parts = self._rows[store.access], range(len(store.operands))

        def give(group: Group, index: Value) -> Parts:
            return [self._work.get(buffer, group.number, index, part) for part in parts]

        if rows.way is Way.ALONG:
            for group in self._each_group():
                rows.store_rows(group, partial(give, group))
            return
        with self._code.loop(len(buffer.places)) as index:
            row = rows.row(index)
            for group in self._each_group():
                rows.store(give(group, index), row, group)
