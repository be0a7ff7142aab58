"""The one table of the functions that a `Map` applies. Where StableHLO has the op, its key is that op's name."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:  # LLVM is slow to load
    from hlotool.kernels.code import Code, Value

Emit = Callable[["Code", str, str, list["Value"]], "Value"]
"""Takes the element types of the last operand and of the result."""

_MASKS, _INTEGERS, _FLOATS = frozenset({"i1"}), frozenset({"i32", "i64"}), frozenset({"f32", "f64"})
_NUMBERS = _INTEGERS | _FLOATS
NARROW = frozenset({"i8", "ui8", "i16", "ui16", "f16", "bf16"})
"""These are only loaded, picked, converted and stored."""


class Scalar(NamedTuple):
    arity: int
    elements: frozenset[str]  # of its last operand
    meaning: Callable[..., Any]  # on NumPy arrays
    emit: Emit
    weight: float = 1  # in additions
    library: str = ""  # its name there, if a back end must have it in one


def _instruction(on_floats: str, on_integers: str = "") -> Emit:
    return lambda code, source, _, operands: code.op(on_floats if source in _FLOATS else on_integers, *operands)


def _intrinsic(on_floats: str, on_integers: str = "") -> Emit:
    def emit(code: "Code", source: str, _: str, operands: list["Value"]) -> "Value":
        name = on_floats if source in _FLOATS else on_integers
        return code.call(f"llvm.{name}.{code.spelled(source)}", code.type_of(source), *operands)

    return emit


def _comparison(symbol: str, meaning: Callable[..., Any]) -> Scalar:
    def emit(code: "Code", source: str, _: str, operands: list["Value"]) -> "Value":
        on_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        return code.op(on_floats if source in _FLOATS else "icmp_signed", symbol, *operands)

    return Scalar(2, _NUMBERS, meaning, emit)


def _from_library(name: str, meaning: np.ufunc, weight: float = 20) -> Scalar:
    return Scalar(meaning.nin, _FLOATS, meaning, lambda code, x, _, xs: code.library(name, x, *xs), weight, name)


_ANY = _MASKS | _NUMBERS | NARROW
COMPARISONS = {
    "EQ": _comparison("==", operator.eq),
    "NE": _comparison("!=", operator.ne),
    "LT": _comparison("<", operator.lt),
    "LE": _comparison("<=", operator.le),
    "GT": _comparison(">", operator.gt),
    "GE": _comparison(">=", operator.ge),
}
SCALARS = {
    **COMPARISONS,
    "add": Scalar(2, _NUMBERS, np.add, _instruction("fadd", "add")),
    "subtract": Scalar(2, _NUMBERS, np.subtract, _instruction("fsub", "sub")),
    "multiply": Scalar(2, _NUMBERS, np.multiply, _instruction("fmul", "mul")),
    "negate": Scalar(1, _NUMBERS, np.negative, _instruction("fneg", "neg")),
    "maximum": Scalar(2, _NUMBERS, np.maximum, _intrinsic("maximum", "smax"), 3),
    "minimum": Scalar(2, _NUMBERS, np.minimum, _intrinsic("minimum", "smin"), 3),
    "divide": Scalar(2, _FLOATS, np.divide, _instruction("fdiv"), 8),
    "sqrt": Scalar(1, _FLOATS, np.sqrt, _intrinsic("sqrt"), 8),
    "abs": Scalar(1, _FLOATS, np.abs, _intrinsic("fabs")),
    "copysign": Scalar(2, _FLOATS, np.copysign, _intrinsic("copysign")),
    "and": Scalar(2, _MASKS, np.logical_and, _instruction("", "and_")),
    "or": Scalar(2, _MASKS, np.logical_or, _instruction("", "or_")),
    "not": Scalar(1, _MASKS, np.logical_not, _instruction("", "not_")),
    "select": Scalar(3, _ANY, np.where, _instruction("select", "select")),
    "convert": Scalar(1, _ANY, np.asarray, lambda code, source, result, xs: code.converted(xs[0], source, result)),
    "exponential": _from_library("exp", np.exp),
    "exponential_minus_one": _from_library("expm1", np.expm1),
    "log": _from_library("log", np.log),
    "log_plus_one": _from_library("log1p", np.log1p),
    "sine": _from_library("sin", np.sin),
    "cosine": _from_library("cos", np.cos),
    "tanh": _from_library("tanh", np.tanh),
    "power": _from_library("pow", np.power, 60),
    "atan2": _from_library("atan2", np.arctan2, 40),
}
REDUCING = ("add", "maximum", "minimum")
