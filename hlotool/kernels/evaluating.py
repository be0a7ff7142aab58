"""Writes the code of one element of a sweep, for any back end."""

from collections.abc import Callable

from hlotool.kernels.code import Code, Value
from hlotool.kernels.description import Kernel
from hlotool.kernels.ops import Constant, Index, Load, Map, Take, Where
from hlotool.kernels.scalars import SCALARS
from hlotool.kernels.sweeps import Sweep

Parts = list[Value]
Leaf = Load | Index | Where | Take


def evaluated(code: Code, kernel: Kernel, sweep: Sweep, read: Callable[[Leaf], Value]) -> dict[int, Parts]:
    """The operands of each sink."""
    values: dict[int, Value] = {}
    for number in sweep.ops:
        op = kernel.ops[number]
        if isinstance(op, Map):
            operands = [values[operand] for operand in op.operands]
            values[number] = SCALARS[op.function].emit(code, kernel.elements[op.operands[-1]], op.element, operands)
        elif isinstance(op, Constant):
            values[number] = code.constant(op.element, op.number)
        else:
            assert isinstance(op, Leaf)
            values[number] = read(op)
    return {sink: [values[operand] for operand in kernel.ops[sink].operands] for sink in sweep.sinks}


def combined(code: Code, function: str, element: str, left: Value, right: Value) -> Value:
    return SCALARS[function].emit(code, element, element, [left, right])
