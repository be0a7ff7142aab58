"""The arithmetic steps of a sweep, on vectors."""

from collections.abc import Sequence

from hlotool.kernels.cpu.vectors import TYPES, Code, Value
from hlotool.kernels.description import Step

_ON_INTEGERS = {"add": "add", "subtract": "sub", "multiply": "mul", "negate": "neg"}
_ON_FLOATS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "negate": "fneg", "divide": "fdiv"}
_ON_ANY = {"and": "and_", "or": "or_", "not": "not_", "select": "select"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "maximum": "maximum", "minimum": "minimum", "copysign": "copysign"}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


def compute(code: Code, step: Step, operands: Sequence[Value], operand_element: str) -> Value:
    """`operand_element` is the first operand's."""
    on_floats = operand_element.startswith("f")
    if step.op == "constant":
        return code.vector(step.element, step.value)
    if step.op == "convert":
        return code.op(_conversion(operand_element, step.element), operands[0], code.vector_type(step.element))
    if step.op in _COMPARISONS:
        kind = "icmp_signed" if not on_floats else "fcmp_unordered" if step.op == "NE" else "fcmp_ordered"
        return code.op(kind, _COMPARISONS[step.op], *operands)
    if step.op in _INTRINSICS:
        name = f"llvm.{_INTRINSICS[step.op]}.v{code.lanes}{step.element}"
        return code.call(name, code.vector_type(step.element), *operands)
    return code.op({**_ON_ANY, **(_ON_FLOATS if on_floats else _ON_INTEGERS)}[step.op], *operands)


def _conversion(source: str, result: str) -> str:
    """Only to floats."""
    if source.startswith("i"):
        return "uitofp" if source == "i1" else "sitofp"
    return "fpext" if TYPES[result] == TYPES["f64"] else "fptrunc"
