"""LLVM IR for one thread of a GPU: its place in the grid, barriers, memory, and functions of its position."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from hlotool.kernels.code import BYTE, I32, I64, TYPES, Code, Value
from hlotool.kernels.description import DTYPES
from hlotool.kernels.gpu import libdevice

_GLOBAL, _SHARED = 1, 3  # address spaces
_MOST_PIECES = 4


class ThreadCode(Code):
    """A kernel whose parameters are addresses. Indices have 32 bits unless they are widened."""

    index_type = I32
    half_type = ir.HalfType()

    def __init__(self, name: str, buffers: int, threads: int) -> None:
        super().__init__(ir.Module(), name, [ir.PointerType(addrspace=_GLOBAL)] * buffers)
        self.function.calling_convention = "ptx_kernel"
        self.module.add_named_metadata("nvvm.annotations", [self.function, "reqntidx", I32(threads)])
        self.shared = self._global("tile", 0, _SHARED)
        self.shared.llvm.linkage = "external"
        self.thread = self.call("llvm.nvvm.read.ptx.sreg.tid.x", I32)
        self.thread.llvm.set_metadata("range", self.module.add_metadata([I32(0), I32(threads)]))
        self.block = self.call("llvm.nvvm.read.ptx.sreg.ctaid.x", I32)

    def library(self, name: str, element: str, *operands: Value) -> Value:
        """The module must then go through `libdevice.linked`."""
        result = self.call(libdevice.symbol(name, element), TYPES[element], *operands)
        # An empty use. LLVM would else sink a polynomial past later calls, and keep its coefficients in registers.
        signature = ir.FunctionType(ir.VoidType(), [TYPES[element]])
        self.builder.asm(signature, "", "f" if element == "f32" else "d", [result.llvm], side_effect=True)
        return result

    def barrier(self) -> None:
        self.call("llvm.nvvm.barrier0", ir.VoidType())

    def wide(self, index: Value) -> Value:
        """Of one that is not negative."""
        return self.op("zext", index, I64)

    def read(self, address: Value, element: str, parts: int = 1, is_constant: bool = False) -> list[Value]:
        """With one instruction. What `is_constant` goes through the cache for read-only data."""
        stored = BYTE if element == "i1" else TYPES[element]
        value = self.load(address, ir.VectorType(stored, 2) if parts == 2 else stored, parts * _bytes(element))
        if is_constant:
            value.llvm.set_metadata("invariant.load", self.module.add_metadata([]))
        if element == "i1":
            return [self.op("icmp_signed", "!=", value, BYTE(0))]
        return [self.op("extract_element", value, I32(part)) for part in (0, 1)] if parts == 2 else [value]

    def write(self, parts: Sequence[Value], address: Value, element: str) -> None:
        value = parts[0]
        if len(parts) == 2:
            value = Value(self, ir.Constant(ir.VectorType(TYPES[element], 2), None))
            for number, part in enumerate(parts):
                value = self.op("insert_element", value, part, I32(number))
        self.store(value, address, len(parts) * _bytes(element))

    def table(self, numbers: np.ndarray, element: str) -> Value:
        content = np.asarray(numbers, DTYPES[element]).tobytes()
        name = f"table_{hashlib.sha256(content).hexdigest()[:24]}"
        if name not in self.module.globals:
            self.fill(table := self._global(name, len(content), _GLOBAL).llvm, content)
            table.global_constant = False  # ptxas would load from it passes ahead, and run out of registers
        return Value(self, self.module.globals[name])

    def look_up(self, numbers: np.ndarray, index: Value, element: str) -> Value:
        """`numbers[index]`. Strides, digits and a few pieces are computed, and only the rest needs a table."""
        own = self.wide(index) if element == "i64" else index
        pieces = _pieces(numbers)
        if len(pieces) > 2:
            period, positions = pieces[1][0], np.arange(len(numbers))
            if (
                period > 1
                and (numbers == positions % period * pieces[0][1] + numbers[::period][positions // period]).all()
            ):
                low = self.look_up(np.arange(period) * pieces[0][1], index % period, element)
                return low + self.look_up(numbers[::period], index // period, element)
        if len(pieces) > _MOST_PIECES:
            address = self.table(numbers, element) + index * _bytes(element)
            return self.read(address, element)[0]
        value, *later = (own * step + int(numbers[start] - start * step) for start, step in pieces)
        for (start, _), piece in zip(pieces[1:], later, strict=True):
            value = self.op("select", index < start, value, piece)
        return value

    def _global(self, name: str, size: int, space: int) -> Value:
        array: Any = ir.GlobalVariable(self.module, ir.ArrayType(BYTE, size), name, space)
        array.align, array.type = 16, ir.PointerType(addrspace=space)
        return Value(self, array)


def _bytes(element: str) -> int:
    return max(int(element.lstrip("biuf")) // 8, 1)


def _pieces(numbers: np.ndarray) -> list[tuple[int, int]]:
    """The start and step of each evenly spaced stretch, until there are too many."""
    steps, pieces, start = np.diff(numbers, append=numbers[-1]), list[tuple[int, int]](), 0
    while start < len(numbers) and len(pieces) <= _MOST_PIECES:
        pieces.append((start, int(steps[start])))
        changes = np.flatnonzero(steps[start:-1] != steps[start])
        start = start + int(changes[0]) + 1 if len(changes) else len(numbers)
    return pieces
