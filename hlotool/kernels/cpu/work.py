"""A thread's work memory. Each buffer holds one value for every group of a tile, and is reused once it is released."""

from collections.abc import Sequence
from dataclasses import dataclass

from hlotool.kernels.code import Value
from hlotool.kernels.cpu.lanes import LINE_BYTES
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.description import ELEMENT_BYTES
from hlotool.kernels.evaluating import Parts


@dataclass(frozen=True)
class Buffer:
    start: int
    group_bytes: int
    element: str
    places: Sequence[int]  # of each index. An imaginary part lies one vector later


class Work:
    def __init__(self, code: VectorCode, address: Value, groups: int) -> None:
        self._code, self._address, self._groups = code, address, groups
        self._released: list[Buffer] = []
        self.bytes = 0

    def allocate(self, size: int, element: str = "i64", places: Sequence[int] = ()) -> Buffer:
        size = (-(-size // LINE_BYTES) | 1) * LINE_BYTES  # an odd number of lines spreads groups over the cache's sets
        if fitting := [old for old in self._released if old.group_bytes >= size]:
            self._released.remove(old := min(fitting[::-1], key=lambda old: old.group_bytes))
            return Buffer(old.start, old.group_bytes, element, places)
        self.bytes += self._groups * size
        return Buffer(self.bytes - self._groups * size, size, element, places)

    def in_order(self, length: int, element: str, parts: int) -> Buffer:
        size = parts * self._vector_bytes(element)
        # Room for a transform's padding, so that either can reuse the other's buffer.
        return self.allocate((length + length // 7 + 2) * size, element, range(0, length * size, size))

    def release(self, buffer: Buffer) -> None:
        self._released.append(buffer)

    def address(self, buffer: Buffer, group: Value | int = 0) -> Value:
        return self._address + buffer.start + group * buffer.group_bytes

    def put(self, buffer: Buffer, group: Value, index: Value, parts: Parts) -> None:
        size, address = self._vector_bytes(buffer.element), self._slot(buffer, group, index)
        for number, part in enumerate(parts):
            self._code.store(part, address + number * size, min(size, LINE_BYTES))

    def get(self, buffer: Buffer, group: Value, index: Value, part: int) -> Value:
        size, address = self._vector_bytes(buffer.element), self._slot(buffer, group, index)
        return self._code.load(address + part * size, self._code.type_of(buffer.element), min(size, LINE_BYTES))

    def _slot(self, buffer: Buffer, group: Value, index: Value) -> Value:
        return self.address(buffer, group) + self._code.look_up(buffer.places, index)

    def _vector_bytes(self, element: str) -> int:
        return self._code.lanes * ELEMENT_BYTES[element]
