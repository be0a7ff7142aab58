"""Defines the transcendental functions that a module calls: with libmvec, or else with libm, lane by lane.

libmvec hands each lane with a special argument to libm, which is many times slower. So such lanes are given a harmless
argument, and their results are selected. Results too small to be normal may be zero, as they are in XLA's code.
"""

import re
from collections.abc import Collection
from math import inf, nan, pi

import numpy as np
from llvmlite import ir

from hlotool.kernels.code import I32, TYPES, Value
from hlotool.kernels.cpu import libmvec
from hlotool.kernels.cpu.vectors import VectorCode

_DECLARED = re.compile(rf'^declare .*@"({re.escape(libmvec.PREFIX)}(\w+)\.v(\d+)(f32|f64))"', re.MULTILINE)
_FLAT = 40.0  # beyond it tanh is 1, and expm1 of its negative is -1, in either precision
_LARGEST_F32_ANGLE = 10_000.0  # that libmvec reduces in vectors. For f64 it is 2 ** 23
_LOG_SLACK = 1.39  # a float's bits, read as its logarithm to base 2, overstate that by at most 2 ln 2

_Case = tuple[Value, Value | float]  # where the result is known, and what it is there


def definitions(text: str, vector_functions: Collection[str], features: str) -> str:
    """A module with what `VectorCode.library` has declared in that one, or nothing."""
    module, declared = ir.Module(), _DECLARED.findall(text)
    for symbol, name, lanes, element in declared:
        code = _Function(module, symbol, name, element, int(lanes), features)
        code.builder.ret((code.guarded() if name in vector_functions else code.by_lane()).llvm)
    return str(module) if declared else ""


class _Function(VectorCode):
    def __init__(self, module: ir.Module, symbol: str, name: str, element: str, lanes: int, features: str) -> None:
        vector = ir.VectorType(TYPES[element], lanes)
        super().__init__(module, symbol, [vector] * libmvec.ARITIES[name], lanes, vector)
        self.function.attributes.discard("noinline")
        self.function.attributes.add("alwaysinline")
        self._name, self._element, self._features = name, element, features
        self._limits = np.finfo(element.replace("f", "float"))

    def by_lane(self) -> Value:
        symbol, result = libmvec.scalar_symbol(self._name, self._element), self.constant(self._element, None)
        for lane in map(I32, range(self.lanes)):
            operands = [self.op("extract_element", x, lane) for x in self.parameters]
            result = self.op("insert_element", result, self._pure(symbol, operands), lane)
        return result

    def guarded(self) -> Value:
        x = self.parameters[0]
        match self._name:
            case "exp":
                return self._except([self._overflow(x), (self.compare("<", x, self._least_exponent()), 0.0)], x)
            case "expm1":
                return self._except([self._overflow(x), (self.compare("<", x, -_FLAT), -1.0)], x)
            case "log" | "log1p":
                pole = 0.0 if self._name == "log" else -1.0
                below: list[_Case] = [(self.compare("<", x, pole), nan), (self.compare("==", x, pole), -inf)]
                return self._except([*below, (self.compare("==", x, inf), inf)], x)
            case "tanh":
                return self._except([(self.compare(">", self._abs(x), _FLAT), self._signed(1.0, x))], x)
            case "sin" | "cos":
                return self._except([(self.compare("==", self._abs(x), inf), nan)], x)
            case "atan2":
                return self._atan2(*self.parameters)
        return self._pow(*self.parameters)

    def _atan2(self, y: Value, x: Value) -> Value:
        on_axis = self.choose(self.compare("<", self._signed(1.0, x), 0.0), pi, self.constant(self._element, 0.0))
        upright = (self.compare("==", x, 0.0), self._signed(pi / 2, y))
        return self._except([upright, (self.compare("==", y, 0.0), self._signed(on_axis, y))], y, x)

    def _pow(self, x: Value, y: Value) -> Value:
        size, zero = self._abs(x), self.constant(self._element, 0.0)
        is_extreme = self.compare("==", size, 0.0) | self.compare("==", size, inf)
        is_beyond = self.compare(">", self._abs(y * self._rough_log2(size)), _LOG_SLACK * self._limits.maxexp)
        shrinks = self.op("xor", self.compare(">", size, 1.0), self.compare(">", y, 0.0))
        result = self._except([(is_extreme | is_beyond, self.choose(~shrinks, inf, zero))], size, y)
        result = self.choose(self.compare("==", size, 1.0) | self.compare("==", y, 0.0), 1.0, result)
        is_whole = self._is_whole(y)
        result = self.choose(is_whole & ~self._is_whole(y * 0.5), self._signed(result, x), result)
        return self.choose(self.compare("<", x, 0.0) & ~(is_whole | is_extreme), nan, result)

    def _rough_log2(self, size: Value) -> Value:
        """From the upper 32 bits, since AVX2 converts no longer integers."""
        whole, dropped = self._element.replace("f", "i"), self._limits.bits - 32
        bits, one = (self.op("bitcast", x, self.type_of(whole)) for x in (size, self.constant(self._element, 1.0)))
        upper = self.op("sdiv", self.op("sub", bits, one), self.constant(whole, 1 << dropped))
        number = self.converted(self.converted(upper, whole, "i32"), "i32", self._element)
        return number * 2.0 ** (dropped - self._limits.nmant)

    def _least_exponent(self) -> float:
        """Whose exponential is normal."""
        exact = np.log(float(self._limits.tiny))
        nearest = self._limits.dtype.type(exact)
        return float(nearest if float(nearest) >= exact else np.nextafter(nearest, 0))

    def _overflow(self, x: Value) -> _Case:
        return self.compare(">", x, float(np.log(self._limits.max))), inf

    def _except(self, cases: list[_Case], *operands: Value) -> Value:
        """Later cases prevail, and a NaN over all."""
        is_known = is_nan = self.compare("uno", operands[0], operands[-1])
        for condition, _ in cases:
            is_known |= condition
        result = self._ordinary([self.choose(is_known, 1.0, x) for x in operands])
        for condition, known in [*cases, (is_nan, nan)]:
            result = self.choose(condition, known, result)
        return result

    def _ordinary(self, operands: list[Value]) -> Value:
        if self._name not in ("sin", "cos") or self._element == "f64":
            return self._in_vectors(self._element, operands)
        is_large = self.compare(">", self._abs(operands[0]), _LARGEST_F32_ANGLE)
        mask, result = self.op("bitcast", is_large, ir.IntType(self.lanes)), self.variable(self.type_of("f32"))
        with self.builder.if_else(self.op("icmp_signed", "!=", mask, mask.llvm.type(0)).llvm, likely=False) as branches:
            for branch, element in zip(branches, ("f64", "f32"), strict=True):
                with branch:
                    found = self._in_vectors(element, [self.converted(operands[0], "f32", element)])
                    self.store(self.converted(found, element, "f32"), result)
        return self.load(result, self.type_of("f32"))

    def _in_vectors(self, element: str, operands: list[Value]) -> Value:
        """Lanes are repeated to fill the library's vector, or take several calls."""
        symbol, width = libmvec.variant(self._name, element, self.lanes, self._features)
        result, lanes = self.constant(element, None), range(self.lanes)
        for start in lanes[::width]:
            taken = [lane % self.lanes for lane in range(start, start + width)]
            part = self._pure(symbol, [self.shuffle(x, x, taken) for x in operands])
            spread = self.shuffle(part, part, [lane % width for lane in lanes])
            result = self.shuffle(result, spread, [lane + self.lanes * (lane >= start) for lane in lanes])
        return result

    def _pure(self, symbol: str, operands: list[Value]) -> Value:
        result = self.call(symbol, operands[0].llvm.type, *operands)
        for attribute in ("nounwind", "readnone"):
            self.module.globals[symbol].attributes.add(attribute)
        return result

    def _intrinsic(self, name: str, *operands: Value) -> Value:
        return self.call(f"llvm.{name}.{self.spelled(self._element)}", self.type_of(self._element), *operands)

    def _abs(self, x: Value) -> Value:
        return self._intrinsic("fabs", x)

    def _signed(self, size: Value | float, like: Value) -> Value:
        return self._intrinsic(
            "copysign", size if isinstance(size, Value) else self.constant(self._element, size), like
        )

    def _is_whole(self, x: Value) -> Value:
        return self.compare("==", self._intrinsic("trunc", x), x)
