"""Writes LLVM IR: values with arithmetic, loops, tables, and shuffles of vectors."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import ArrayLike

POINTER, BYTE, I32, I64 = ir.PointerType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
TYPES = {"i1": ir.IntType(1), "i32": I32, "i64": I64, "f32": ir.FloatType(), "f64": ir.DoubleType()}
DTYPES = {"i1": np.uint8, "i32": np.int32, "i64": np.int64, "f32": np.float32, "f64": np.float64}
_SHUFFLE_BYTES = 16  # x86 shuffles cheaply within these, and NEON's vectors are no longer


@dataclass(frozen=True, eq=False)
class Value:
    """An index, an address or a vector of floats. Python numbers mix with it, and an address takes bytes."""

    code: "Code"
    llvm: Any

    def _binary(self, other: "Value | float", on_integers: str, on_floats: str = "") -> "Value":
        operand = other.llvm if isinstance(other, Value) else ir.Constant(self.llvm.type, other)
        if isinstance(self.llvm.type, ir.VectorType):
            return self.code.op(on_floats, self, operand, flags=("contract",))
        return self.code.op(on_integers, self, operand)

    def __add__(self, other: "Value | int") -> "Value":
        if not self.llvm.type.is_pointer:
            return self._binary(other, "add", "fadd")
        return self.code.op("gep", self, [self.code.index(other).llvm], source_etype=BYTE)

    def __sub__(self, other: "Value | int") -> "Value":
        return self._binary(other, "sub", "fsub")

    def __mul__(self, other: "Value | float") -> "Value":
        return self._binary(other, "mul", "fmul")

    def __neg__(self) -> "Value":
        return self.code.op("fneg", self, flags=("contract",))

    def __floordiv__(self, other: int) -> "Value":
        return self._binary(other, "udiv")

    def __mod__(self, other: int) -> "Value":
        return self._binary(other, "urem")

    def __lt__(self, other: "Value | int") -> "Value":
        return self.code.op("icmp_signed", "<", self, self.code.index(other))

    def at_most(self, other: "Value | int") -> "Value":
        return self.code.op("select", self < other, self, self.code.index(other))


class Code:
    """One function that returns nothing. Its vectors have `lanes` elements."""

    def __init__(self, module: ir.Module, name: str, parameters: Sequence[Any], lanes: int) -> None:
        self.module, self.lanes = module, lanes
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), name)
        self.function.attributes.add("nounwind")
        self.function.attributes.add("noinline")
        self.function.attributes.alignstack = 64  # else spilled vectors straddle cache lines
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.parameters = [Value(self, parameter) for parameter in self.function.args]

    def op(self, name: str, *operands: Any, **options: Any) -> Value:
        """Any method of llvmlite's builder."""
        return Value(self, getattr(self.builder, name)(*map(_unwrapped, operands), **options))

    def call(self, name: str, result_type: Any, *operands: Any) -> Value:
        arguments = list(map(_unwrapped, operands))
        signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self.op("call", self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else Value(self, I64(int(number)))

    def vector(self, element: str, numbers: Any) -> Value:
        return Value(self, ir.Constant(self.vector_type(element), numbers))

    def vector_type(self, element: str) -> Any:
        return ir.VectorType(TYPES[element], self.lanes)

    def load(self, address: Value, value_type: Any, align: int = 1) -> Value:
        return self.op("load", address, typ=value_type, align=align)

    def store(self, value: Value, address: Value, align: int = 1) -> None:
        self.op("store", value, address, align=align)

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
            escaped = content.hex("\\")  # llvmlite would take far longer to escape it
            table.initializer = ir.values.FormattedConstant(table.value_type, f'c"\\{escaped}"')
            table.global_constant, table.linkage, table.align, table.type = True, "private", 64, POINTER
        return Value(self, table)

    def look_up(self, numbers: Sequence[int], index: Value) -> Value:
        """`numbers[index]`, computed where they are evenly spaced."""
        steps = set(np.diff(numbers).tolist())
        if len(steps) <= 1:
            return index * max(steps, default=0) + int(numbers[0])
        return self.load(self.table(numbers) + index * 8, I64, 8)

    @contextmanager
    def loop(self, limit: Value | int, start: Value | int = 0) -> Iterator[Value]:
        """It must run at least once."""
        before, body = self.builder.block, self.builder.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        counter = Value(self, self.builder.phi(I64))
        counter.llvm.add_incoming(self.index(start).llvm, before)
        yield counter
        following, after = counter + 1, self.builder.append_basic_block()
        counter.llvm.add_incoming(following.llvm, self.builder.block)
        self.op("cbranch", following < limit, body, after)
        self.builder.position_at_end(after)

    def shuffle(self, first: Value, second: Value, indices: Sequence[int]) -> Value:
        return self.op("shuffle_vector", first, second, ir.Constant(ir.VectorType(I32, len(indices)), list(indices)))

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


def _unwrapped(operand: Any) -> Any:
    return operand.llvm if isinstance(operand, Value) else operand
