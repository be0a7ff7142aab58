"""Writes LLVM IR for any target: a function, and values with arithmetic."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

POINTER, BYTE, I32, I64 = ir.PointerType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
TYPES = {
    "i1": ir.IntType(1),
    **dict.fromkeys(("i8", "ui8"), BYTE),
    **dict.fromkeys(("i16", "ui16", "f16", "bf16"), ir.IntType(16)),  # short floats are held as their bits
    "i32": I32,
    "i64": I64,
    "f32": ir.FloatType(),
    "f64": ir.DoubleType(),
}


@dataclass(frozen=True, eq=False)
class Value:
    """An index, an address or a number of the row. Python numbers mix with it, and an address takes bytes."""

    code: "Code"
    llvm: Any

    def _like(self, other: "Value | float") -> Any:
        return other.llvm if isinstance(other, Value) else ir.Constant(self.llvm.type, other)

    def _binary(self, other: "Value | float", on_integers: str, on_floats: str = "") -> "Value":
        operand = self._like(other)
        if not isinstance(self.llvm.type, ir.IntType):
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
        return self.code.op("icmp_signed", "<", self, self._like(other))

    def __and__(self, other: "Value | int") -> "Value":
        return self.code.op("and_", self, self._like(other))

    def __or__(self, other: "Value | int") -> "Value":
        return self.code.op("or_", self, self._like(other))

    def __invert__(self) -> "Value":
        return self.code.op("not_", self)

    def at_most(self, other: "Value | int") -> "Value":
        return self.code.op("select", self < other, self, self._like(other))


class Code:
    """One function, which by default returns nothing."""

    index_type = I64
    half_type: Any = None  # LLVM's type for f16, where the target is sure to have instructions that convert it

    def __init__(self, module: ir.Module, name: str, parameters: Sequence[Any], result_type: Any = None) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(result_type or ir.VoidType(), parameters), name)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.parameters = [Value(self, parameter) for parameter in self.function.args]

    def op(self, name: str, *operands: Any, **options: Any) -> Value:
        """Any method of llvmlite's builder."""
        return Value(self, getattr(self.builder, name)(*map(_unwrapped, operands), **options))

    def call(self, name: str, result_type: Any, *operands: Any) -> Value:
        arguments = list(map(_unwrapped, operands))
        signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self.op("call", self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def library(self, name: str, element: str, *operands: Value) -> Value:
        """exp, log, sin, cos, tanh, pow, atan2, log1p or expm1, of f32 or f64."""
        raise NotImplementedError

    def converted(self, value: Value, source_element: str, result_element: str) -> Value:
        """As XLA converts. Raises `ValueError` from i32, i64 or f64 to a short float, which would round twice."""
        from hlotool.kernels import conversions  # it is written with this module

        return conversions.converted(value, source_element, result_element)

    def compare(self, test: str, first: Value, second: Value | float) -> Value:
        """Of floats. No test holds for a NaN, except "uno"."""
        return self.op("fcmp_ordered", test, first, first._like(second))

    def choose(self, condition: Value, if_true: Value | float, otherwise: Value) -> Value:
        return self.op("select", condition, otherwise._like(if_true), otherwise)

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else Value(self, self.index_type(int(number)))

    def constant(self, element: str, numbers: Any) -> Value:
        return Value(self, ir.Constant(self.type_of(element), numbers))

    def type_of(self, element: str) -> Any:
        return TYPES[element]

    def spelled(self, element: str) -> str:
        """That type, in the name of an intrinsic."""
        return element

    def any(self, mask: Value) -> Value:
        return mask

    def merged(self, value: Value, source: Any, other: Any) -> Value:
        """Where two blocks meet: the value if the `source` ran, and else zero."""
        phi = self.builder.phi(value.llvm.type)
        phi.add_incoming(value.llvm, source)
        phi.add_incoming(ir.Constant(value.llvm.type, None), other)
        return Value(self, phi)

    @contextmanager
    def loop(self, limit: Value | int, start: Value | int = 0) -> Iterator[Value]:
        """It must run at least once."""
        before, body = self.builder.block, self.builder.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        counter = Value(self, self.builder.phi(self.index_type))
        counter.llvm.add_incoming(self.index(start).llvm, before)
        yield counter
        following, after = counter + 1, self.builder.append_basic_block()
        counter.llvm.add_incoming(following.llvm, self.builder.block)
        self.op("cbranch", following < limit, body, after)
        self.builder.position_at_end(after)

    def fill(self, table: Any, content: bytes) -> None:
        escaped = content.hex("\\")  # llvmlite would take far longer to escape it
        table.initializer = ir.values.FormattedConstant(table.value_type, f'c"\\{escaped}"')
        table.global_constant, table.linkage = True, "private"

    def load(self, address: Value, value_type: Any, align: int = 1) -> Value:
        return self.op("load", address, typ=value_type, align=align)

    def store(self, value: Value, address: Value, align: int = 1) -> None:
        self.op("store", value, address, align=align)


def _unwrapped(operand: Any) -> Any:
    return operand.llvm if isinstance(operand, Value) else operand
