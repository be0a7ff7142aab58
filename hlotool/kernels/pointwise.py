"""The arithmetic steps of a sweep."""

from collections.abc import Sequence

from hlotool.kernels.code import TYPES, Code, Value
from hlotool.kernels.description import Step, Sweep

_ON_INTEGERS = {"add": "add", "subtract": "sub", "multiply": "mul", "negate": "neg"}
_ON_FLOATS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "negate": "fneg", "divide": "fdiv"}
_ON_ANY = {"and": "and_", "or": "or_", "not": "not_", "select": "select"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "maximum": "maximum", "minimum": "minimum", "copysign": "copysign"}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


def compute(code: Code, sweep: Sweep, step: Step, earlier: Sequence[Value]) -> Value:
    """`earlier` has the value of each step before it."""
    operands = [earlier[number] for number in step.operands]
    operand_element = sweep.steps[step.operands[0]].element if operands else ""
    on_floats = operand_element.startswith("f")
    if step.op == "constant":
        return code.constant(step.element, step.value)
    if step.op == "convert":
        return code.op(_conversion(operand_element, step.element), operands[0], code.type_of(step.element))
    if step.op in _COMPARISONS:
        kind = "icmp_signed" if not on_floats else "fcmp_unordered" if step.op == "NE" else "fcmp_ordered"
        return code.op(kind, _COMPARISONS[step.op], *operands)
    if step.op in _INTRINSICS:
        name = f"llvm.{_INTRINSICS[step.op]}.{code.spelled(step.element)}"
        return code.call(name, code.type_of(step.element), *operands)
    return code.op({**_ON_ANY, **(_ON_FLOATS if on_floats else _ON_INTEGERS)}[step.op], *operands)


def _conversion(source: str, result: str) -> str:
    """Only to floats."""
    if source.startswith("i"):
        return "uitofp" if source == "i1" else "sitofp"
    return "fpext" if TYPES[result] == TYPES["f64"] else "fptrunc"
