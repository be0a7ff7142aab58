"""Moves the rows of one tile between an array and vectors. No address outside the array is read or written."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from llvmlite import ir

from hlotool.kernels import lanes
from hlotool.kernels.code import BYTE, I32, POINTER, TYPES, Value
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.description import ELEMENT_BYTES, Access
from hlotool.kernels.lanes import LINE_BYTES, Way

Parts = Sequence[Value]


@dataclass(frozen=True)
class Group:
    """The rows that one vector holds."""

    number: Value  # in its tile
    filled: Value | None  # how many of its lanes hold a row. None if all always do
    tail: int  # what `filled` is where some lanes are empty


class Array:
    def __init__(self, code: VectorCode, access: Access, way: Way, axis: int, buffers: Value, first: Value) -> None:
        """`buffers` points at the addresses of all operands or results, and `first` is the offset of the tile."""
        self._code, self._access, self.way, self._buffers = code, access, way, buffers
        self._lane_bytes = access.strides[axis] * access.item_bytes
        self._scalar = BYTE if access.element == "i1" else TYPES[access.element]
        self._first = first
        if len(access.buffers) == 1:
            self._start = self._buffer(code.index(0)) + self._first * access.item_bytes

    @cached_property
    def _present(self) -> list[int]:
        return [index for index, row in enumerate(self._access.rows) if row is not None]

    def row(self, index: Value) -> Value:
        """The address of that index in the tile's first row. An absent index gives another's."""
        code, access = self._code, self._access
        offsets = [access.rows[self._present[0]] or 0 if row is None else row for row in access.rows]
        if len(access.buffers) == 1:
            return self._start + code.look_up([offset * access.item_bytes for offset in offsets], index)
        offset = self._first + code.look_up(offsets, index)
        return self._buffer(offset // access.buffer_size) + offset % access.buffer_size * access.item_bytes

    def load(self, row: Value, group: Group) -> Parts:
        code, parts = self._code, self._access.parts
        if self.way is Way.SAME:
            vectors = [code.splat(code.load(row + self._part(part), self._scalar)) for part in range(parts)]
        else:
            whole = self._load_across(row, group) if self.way is Way.ACROSS else self._gather(row, group)
            vectors = [code.shuffle(whole, whole, range(part, parts * code.lanes, parts)) for part in range(parts)]
        is_mask = self._access.element == "i1"
        return [code.op("icmp_unsigned", "!=", v, ir.Constant(v.llvm.type, None)) if is_mask else v for v in vectors]

    def store(self, vectors: Parts, row: Value, group: Group) -> None:
        code, parts = self._code, len(vectors)
        mixed = [lane + part * code.lanes for lane in range(code.lanes) for part in range(parts)]
        whole = code.shuffle(vectors[0], vectors[-1], mixed)
        if self.way is not Way.ACROSS:
            for lane, offset in reversed(list(enumerate(self._lane_offsets(group)))):
                code.store(code.shuffle(whole, whole, range(lane * parts, (lane + 1) * parts)), row + offset)
            return
        address = row + self._group_offset(group)
        for filled in self._fillings(group):
            code.store(code.shuffle(whole, whole, range(filled * parts)), address)

    def load_rows(self, group: Group, take: Callable[[Value, Parts], None]) -> None:
        """Calls `take` for every index that is present."""
        code, offsets = self._code, self._lane_offsets(group)
        for first, row in self._blocks():
            vectors: list[Value] = []
            for start in self._squares:
                rows = [code.load(row + offset + start, code.type_of(self._access.element)) for offset in offsets]
                vectors += code.transposed(rows, self._part(1))
                while len(vectors) >= self._access.parts:
                    take(first, vectors[: self._access.parts])
                    first, vectors = first + 1, vectors[self._access.parts :]
        for index in self._strays():
            take(index, self.load(self.row(index), group))

    def store_rows(self, group: Group, give: Callable[[Value], Parts]) -> None:
        """Calls `give` for every index."""
        code, offsets, per_square = self._code, self._lane_offsets(group), self._code.lanes // self._access.parts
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
        return len(self._present) * -(-groups * self._code.lanes * self._lane_bytes // LINE_BYTES)

    def each_line(self, groups: int) -> Iterator[Value]:
        """A loop over the cache lines of a whole tile, in the order of their addresses. Some may lie outside."""
        code = self._code
        if self.way is Way.ALONG:
            with code.loop(groups * code.lanes) as lane:
                yield from (row + lane * self._lane_bytes for _, row in self._blocks())
            return
        with code.loop(len(self._present)) as number:
            row = self.row(code.look_up(self._present, number))
            yield from (row + line * LINE_BYTES for line in range(self.lines(groups) // len(self._present)))

    @cached_property
    def _squares(self) -> range:
        """A block is one cache line of each row. These are the offsets of its vectors."""
        return range(0, LINE_BYTES, self._part(self._code.lanes))

    @cached_property
    def _firsts(self) -> list[int]:
        """The first index of each block. The last block of a run overlaps the one before."""
        length = LINE_BYTES // self._access.item_bytes
        runs = [run for run in lanes.runs(self._access) if len(run) >= length]
        return [min(first, run.stop - length) for run in runs for first in run[::length]]

    def _blocks(self) -> Iterator[tuple[Value, Value]]:
        """A loop over first indices and their addresses."""
        with self._code.loop(len(self._firsts)) as block:
            first = self._code.look_up(self._firsts, block)
            yield first, self.row(first)

    def _strays(self) -> Iterator[Value]:
        """A loop over the indices of runs that are shorter than a block."""
        length = LINE_BYTES // self._access.item_bytes
        if indices := [index for run in lanes.runs(self._access) if len(run) < length for index in run]:
            with self._code.loop(len(indices)) as stray:
                yield self._code.look_up(indices, stray)

    def _lane_offsets(self, group: Group) -> list[Value]:
        """Empty lanes repeat the last row's address. Stores go in descending order, so that row's own value stays."""
        code, first = self._code, self._group_offset(group)
        rows = [code.index(lane).at_most(group.filled - 1) if group.filled else lane for lane in range(code.lanes)]
        return [first + row * self._lane_bytes for row in rows]

    def _group_offset(self, group: Group) -> Value:
        return group.number * (self._code.lanes * self._lane_bytes)

    def _load_across(self, row: Value, group: Group) -> Value:
        code, address = self._code, row + self._group_offset(group)
        result = code.variable(self._whole)
        for filled in self._fillings(group):
            found = code.load(address, ir.VectorType(self._scalar, count := filled * self._access.parts))
            zeros = Value(code, ir.Constant(found.llvm.type, None))
            code.store(code.shuffle(found, zeros, [min(place, count) for place in range(self._whole.count)]), result)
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
        return self._code.load(self._buffers + self._code.look_up(self._access.buffers, number) * 8, POINTER, 8)

    def _part(self, number: int) -> int:
        return number * ELEMENT_BYTES[self._access.element]

    @property
    def _parts(self) -> range:
        return range(self._access.parts)

    @property
    def _whole(self) -> ir.VectorType:
        return ir.VectorType(self._scalar, self._access.parts * self._code.lanes)
