"""Moves the rows of one tile between an array and vectors. No address outside the array is read or written."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from llvmlite import ir

from hlotool.kernels.code import BYTE, I32, I64, POINTER, TYPES, Value
from hlotool.kernels.cpu import lanes
from hlotool.kernels.cpu.lanes import LINE_BYTES, Way
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.description import ELEMENT_BYTES, Access, Kernel
from hlotool.kernels.evaluating import Parts


@dataclass(frozen=True)
class Group:
    """The rows that one vector holds."""

    number: Value  # in its tile
    filled: Value | None  # how many of its lanes hold a row. None if all always do
    tail: int  # what `filled` is where some lanes are empty


class Rows:
    def __init__(
        self,
        code: VectorCode,
        kernel: Kernel,
        access: Access,
        axis: int,
        buffers: Value,
        first: Value,
        table: Value | None,
    ) -> None:
        """`buffers` points at the addresses of all operands or results, and `first` is the offset of the tile.

        `table` has the byte offset of each row, where indices say that.
        """
        self._code, self._kernel, self._access, self._buffers = code, kernel, access, buffers
        self._first, self._table, self._stride = first, table, access.strides[axis]
        if access.array is not None:
            self._array, self.way = kernel.array_of(access), lanes.way_of(kernel, access, axis)
            self._places, self._buffer_size = kernel.buffers_of(access.array), kernel.buffer_size(access.array)
            self._lane_bytes = self._stride * self._array.item_bytes
            self._scalar = BYTE if self._array.element == "i1" else TYPES[self._array.element]
            self._start = self._buffer(code.index(0)) + first * self._array.item_bytes

    @cached_property
    def _present(self) -> list[int]:
        return [index for ends in self._access.row.present.ranges for index in range(*ends)]

    def offsets(self, index: Value, group: Group, element: str) -> Value:
        code = self._code
        first = (
            self._first
            + code.look_up(self._access.offsets.tolist(), index)
            + group.number * (code.lanes * self._stride)
        )
        steps = code.constant("i64", [lane * self._stride for lane in range(code.lanes)])
        first, steps = code.op("trunc", first, TYPES[element]), code.op("trunc", steps, code.type_of(element))
        return code.op("add", code.splat(first), steps)

    def row(self, index: Value) -> Value:
        """The address of that index in the tile's first row. An absent index gives another's."""
        code, offsets, item_bytes = self._code, self._access.offsets, self._array.item_bytes
        if len(self._places) == 1:
            return self._start + code.look_up((offsets * item_bytes).tolist(), index)
        offset = self._first + code.look_up(offsets.tolist(), index)
        return self._buffer(offset // self._buffer_size) + offset % self._buffer_size * item_bytes

    def load(self, row: Value, group: Group) -> Parts:
        code, parts = self._code, self._array.parts
        if self.way is Way.SAME:
            vectors = [code.splat(code.load(row + self._part(part), self._scalar)) for part in range(parts)]
        else:
            load = {Way.ACROSS: self._load_across, Way.LOOKED_UP: self._look_up}.get(self.way, self._gather)
            whole = load(row, group)
            vectors = [code.shuffle(whole, whole, range(part, parts * code.lanes, parts)) for part in range(parts)]
        is_mask = self._array.element == "i1"
        return [code.op("icmp_unsigned", "!=", v, ir.Constant(v.llvm.type, None)) if is_mask else v for v in vectors]

    def store(self, vectors: Parts, row: Value, group: Group) -> None:
        code, parts = self._code, len(vectors)
        vectors = [code.op("zext", vectors[0], self._whole)] if self._array.element == "i1" else vectors
        mixed = [lane + part * code.lanes for lane in range(code.lanes) for part in range(parts)]
        whole = code.shuffle(vectors[0], vectors[-1], mixed)
        if self.way is not Way.ACROSS:
            for lane, offset in reversed(list(enumerate(self._lane_offsets(group)))):
                code.store(code.shuffle(whole, whole, range(lane * parts, (lane + 1) * parts)), row + offset)
            return
        address = row + self._group_offset(group)
        for filled in self._fillings(group):
            lowest, order = self._in_memory(filled, self._stride)
            code.store(code.shuffle(whole, whole, order), address + lowest)

    def load_rows(self, group: Group, take: Callable[[Value, Parts], None]) -> None:
        """Calls `take` for every index that is present."""
        code, offsets, parts = self._code, self._lane_offsets(group), self._array.parts
        for first, row in self._blocks():
            vectors: list[Value] = []
            for start in self._squares:
                rows = [code.load(row + offset + start, code.type_of(self._array.element)) for offset in offsets]
                vectors += code.transposed(rows, self._part(1))
                while len(vectors) >= parts:
                    take(first, vectors[:parts])
                    first, vectors = first + 1, vectors[parts:]
        for index in self._strays():
            take(index, self.load(self.row(index), group))

    def store_rows(self, group: Group, give: Callable[[Value], Parts]) -> None:
        """Calls `give` for every index."""
        code, offsets, per_square = self._code, self._lane_offsets(group), self._code.lanes // self._array.parts
        for first, row in self._blocks():
            for number, start in enumerate(self._squares):
                vectors = [part for i in range(per_square) for part in give(first + (number * per_square + i))]
                for vector, offset in reversed(
                    list(zip(code.transposed(vectors, self._part(1)), offsets, strict=True))
                ):
                    code.store(vector, row + offset + start)
        for index in self._strays():
            self.store(give(index), self.row(index), group)

    def lines(self, groups: int) -> int:
        """How many addresses `each_line` gives."""
        if self.way is Way.ALONG:
            return groups * self._code.lanes * len(self._firsts)
        return len(self._present) * -(-groups * self._code.lanes * self._array.item_bytes // LINE_BYTES)

    def each_line(self, groups: int) -> Iterator[Value]:
        """A loop over the cache lines of a whole tile, in the order of their addresses. Some may lie outside."""
        code = self._code
        if self.way is Way.ALONG:
            with code.loop(groups * code.lanes) as lane:
                yield from (row + lane * self._lane_bytes for _, row in self._blocks())
            return
        with code.loop(len(self._present)) as number:
            row, lines = self.row(code.look_up(self._present, number)), self.lines(groups) // len(self._present)
            yield from (row + line * LINE_BYTES * self._stride for line in range(lines))

    @cached_property
    def _block_length(self) -> int:
        return lanes.block_length(self._kernel, self._access)

    @cached_property
    def _squares(self) -> range:
        """The offsets of a block's vectors in each row."""
        return range(0, self._block_length * self._array.item_bytes, self._part(self._code.lanes))

    @cached_property
    def _firsts(self) -> list[int]:
        """The first index of each block. The last block of a run overlaps the one before."""
        length = self._block_length
        runs = [run for run in lanes.runs(self._kernel, self._access) if len(run) >= length]
        return [min(first, run.stop - length) for run in runs for first in run[::length]]

    def _blocks(self) -> Iterator[tuple[Value, Value]]:
        """A loop over first indices and their addresses."""
        with self._code.loop(len(self._firsts)) as block:
            first = self._code.look_up(self._firsts, block)
            yield first, self.row(first)

    def _strays(self) -> Iterator[Value]:
        """A loop over the indices of runs that are shorter than a block."""
        runs = lanes.runs(self._kernel, self._access)
        if indices := [index for run in runs if len(run) < self._block_length for index in run]:
            with self._code.loop(len(indices)) as stray:
                yield self._code.look_up(indices, stray)

    def _lane_offsets(self, group: Group) -> list[Value]:
        """Empty lanes repeat the last row's address. Stores go in descending order, so that row's own value stays."""
        code, first = self._code, self._group_offset(group)
        if self._table:
            return [code.load(self._listed(group) + 8 * lane, I64, 8) for lane in range(code.lanes)]
        rows = [code.index(lane).at_most(group.filled - 1) if group.filled else lane for lane in range(code.lanes)]
        return [first + row * self._lane_bytes for row in rows]

    def _group_offset(self, group: Group) -> Value:
        return group.number * (self._code.lanes * self._lane_bytes)

    def _listed(self, group: Group) -> Value:
        assert self._table
        return self._table + group.number * (8 * self._code.lanes)

    def _in_memory(self, filled: int, stride: int) -> tuple[int, list[int]]:
        """For neighbouring rows: the lowest one's offset, and the order of their numbers, which is its own inverse."""
        order = [lane * self._array.parts + part for lane in range(filled)[::stride] for part in self._parts]
        return min(stride, 0) * (filled - 1) * self._array.item_bytes, order

    def _neighbours(self, address: Value, filled: int, stride: int) -> Value:
        code, (lowest, order) = self._code, self._in_memory(filled, stride)
        found = code.load(address + lowest, ir.VectorType(self._scalar, len(order)))
        zeros = Value(code, ir.Constant(found.llvm.type, None))
        return code.shuffle(found, zeros, order + [len(order)] * (self._whole.count - len(order)))

    def _load_across(self, row: Value, group: Group) -> Value:
        code, address = self._code, row + self._group_offset(group)
        result = code.variable(self._whole)
        for filled in self._fillings(group):
            code.store(self._neighbours(address, filled, self._stride), result)
        return code.load(result, self._whole)

    def _look_up(self, row: Value, group: Group) -> Value:
        code, result = self._code, self._code.variable(self._whole)
        offsets, first = (code.load(self._listed(group), kind, 8) for kind in (code.type_of("i64"), I64))
        with ExitStack() as otherwise:
            for stride in (-1, 1):
                steps = code.constant("i64", [lane * stride * self._array.item_bytes for lane in range(code.lanes)])
                fits = code.op("icmp_signed", "==", offsets, code.op("add", code.splat(first), steps))
                all_fit = code.call(f"llvm.vector.reduce.and.{code.spelled('i1')}", TYPES["i1"], fits)
                neighbours, scattered = otherwise.enter_context(code.builder.if_else(all_fit.llvm))
                with neighbours:
                    code.store(self._neighbours(row + first, code.lanes, stride), result)
                otherwise.enter_context(scattered)
            code.store(self._gather(row, group), result)
        return code.load(result, self._whole)

    def _gather(self, row: Value, group: Group) -> Value:
        code, whole = self._code, Value(self._code, ir.Constant(self._whole, None))
        addresses = [row + offset + self._part(i) for offset in self._lane_offsets(group) for i in self._parts]
        for place, address in enumerate(addresses):
            whole = code.op("insert_element", whole, code.load(address, self._scalar), I32(place))
        return whole

    def _fillings(self, group: Group) -> Iterator[int]:
        """A branch for each number of rows that the group may hold. Masked moves are slow on some CPUs."""
        code = self._code
        if group.filled is None:
            yield code.lanes
            return
        with code.builder.if_else((group.filled < code.lanes).llvm, likely=False) as (partly, full):
            with partly:
                yield group.tail
            with full:
                yield code.lanes

    def _buffer(self, number: Value) -> Value:
        return self._code.load(self._buffers + self._code.look_up(self._places, number) * 8, POINTER, 8)

    def _part(self, number: int) -> int:
        return number * ELEMENT_BYTES[self._array.element]

    @property
    def _parts(self) -> range:
        return range(self._array.parts)

    @property
    def _whole(self) -> ir.VectorType:
        return ir.VectorType(self._scalar, self._array.parts * self._code.lanes)
