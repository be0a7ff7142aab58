"""LLVM IR for a CPU: loops, tables, and shuffles of vectors."""

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import ArrayLike

from hlotool.kernels.code import BYTE, I32, I64, POINTER, Code, Value
from hlotool.kernels.cpu import libmvec
from hlotool.kernels.description import DTYPES

_SHUFFLE_BYTES = 16  # x86 shuffles cheaply within these, and NEON's vectors are no longer


class VectorCode(Code):
    """Its numbers are vectors of `lanes` elements."""

    def __init__(
        self, module: ir.Module, name: str, parameters: Sequence[Any], lanes: int, result_type: Any = None
    ) -> None:
        super().__init__(module, name, parameters, result_type)
        self.lanes = lanes
        self.function.attributes.add("noinline")
        self.function.attributes.alignstack = 64  # else spilled vectors straddle cache lines

    def type_of(self, element: str) -> Any:
        return ir.VectorType(super().type_of(element), self.lanes)

    def spelled(self, element: str) -> str:
        return f"v{self.lanes}{element}"

    def library(self, name: str, element: str, *operands: Value) -> Value:
        """What it calls is defined when the machine is known, by `functions.py`."""
        return self.call(f"{libmvec.PREFIX}{name}.{self.spelled(element)}", self.type_of(element), *operands)

    def any(self, mask: Value) -> Value:
        return self.call(f"llvm.vector.reduce.or.{self.spelled('i1')}", ir.IntType(1), mask)

    def prefetch(self, address: Value) -> None:
        """Into the second cache. It never faults."""
        self.call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    def variable(self, value_type: Any) -> Value:
        with self.builder.goto_block(self.function.blocks[0]):
            self.builder.position_at_start(self.function.blocks[0])
            slot = self.builder.alloca(value_type)
        slot.type = POINTER
        return Value(self, slot)

    def table(self, numbers: ArrayLike, element: str = "i64") -> Value:
        content = np.asarray(numbers, DTYPES[element]).tobytes()
        name = f"table_{hashlib.sha256(content).hexdigest()}"
        if (table := self.module.globals.get(name)) is None:
            table = ir.GlobalVariable(self.module, ir.ArrayType(BYTE, len(content)), name)
            table.align, table.type = 64, POINTER
            self.fill(table, content)
        return Value(self, table)

    def look_up(self, numbers: Sequence[int], index: Value) -> Value:
        """`numbers[index]`, computed where they are evenly spaced."""
        steps = set(np.diff(numbers).tolist())
        if len(steps) <= 1:
            return index * max(steps, default=0) + int(numbers[0])
        return self.load(self.table(numbers) + index * 8, I64, 8)

    def shuffle(self, first: Value, second: Value, indices: Sequence[int]) -> Value:
        return self.op("shuffle_vector", first, second, _mask(tuple(indices)))

    def splat(self, scalar: Value) -> Value:
        single = self.op("insert_element", ir.Constant(ir.VectorType(scalar.llvm.type, 1), None), scalar, I32(0))
        return self.shuffle(single, single, [0] * self.lanes)

    def transposed(self, vectors: Sequence[Value], element_bytes: int) -> list[Value]:
        """Of a square block. Short squares are transposed in place, and then change places."""
        short = min(_SHUFFLE_BYTES // element_bytes, self.lanes)
        squares = [self._zipped(vectors[row : row + short], 1, short) for row in range(0, self.lanes, short)]
        columns = [self._zipped(column, short, self.lanes) for column in zip(*squares, strict=True)]
        return [columns[row % short][row // short] for row in range(self.lanes)]

    def _zipped(self, vectors: Sequence[Value], unit: int, span: int) -> list[Value]:
        """Transposes units of elements within each span, by repeated perfect shuffles."""
        units = np.arange(2 * self.lanes).reshape(2, -1, 2, max(span // unit // 2, 1), min(unit, span // 2))
        masks = units.transpose(2, 1, 3, 0, 4).reshape(2, -1).tolist()
        half = len(vectors) // 2
        for _ in range(half.bit_length()):
            vectors = [self.shuffle(vectors[i], vectors[i + half], mask) for i in range(half) for mask in masks]
        return list(vectors)


@cache
def _mask(indices: tuple[int, ...]) -> Any:
    """A constant remembers its text, which takes long to make."""
    return ir.Constant(ir.VectorType(I32, len(indices)), list(indices))
