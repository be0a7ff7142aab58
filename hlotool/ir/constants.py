"""Evaluates ops on NumPy arrays, for what JAX spells as small programs: indices, bounds, factors and masks."""

import operator
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import table
from hlotool.ir.graph import Kind, Node

_LARGEST = 16  # elements
_DEEPEST = 32
_DTYPES = {
    "i1": np.bool_,
    "i32": np.int32,
    "i64": np.int64,
    "f32": np.float32,
    "f64": np.float64,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}
_COMPLEX = re.compile(r"\((-?[\d.eE+-]+),(-?[\d.eE+-]+)\)")

Bound = Mapping[Node, Node] | None
"""Gives values to parameters."""


def compute(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray | None:
    """One op, in its operands' NumPy types. An array may have length 1 along an axis where it repeats."""
    if node.kind is Kind.POINTWISE:
        divides_integers = node.name.endswith(("divide", "remainder")) and not node.type.is_inexact
        if divides_integers and np.isin(operands[1], (0, -1)).any():
            return None  # NumPy and XLA differ there
        if (comparison := comparison_of(node)) and not node.operands[0].type.is_inexact:
            return getattr(operator, comparison.lower())(*operands)
        if node.operands[0].type.element == "i1" and node.name.endswith(("add", "subtract", "negate", "divide")):
            return None
        function = None if node.attributes else table.entry_of(node).evaluate
        return function(*operands) if function else None
    if node.kind is Kind.CONSTANT:
        return literal(node) if node.value is None else np.array(node.value)
    if node.kind is Kind.IOTA:
        return np.arange(node.type.size)
    if node.kind is Kind.TRANSPOSE:
        return operands[0].transpose(node.axes)
    if node.kind is Kind.BROADCAST:
        by_axis = dict(zip(node.axes, operands[0].shape, strict=True))
        shape = [by_axis.get(axis, 1) for axis in range(len(node.shape))]
        return operands[0].transpose(np.argsort(node.axes).tolist()).reshape(shape)
    whole = [np.broadcast_to(values, x.shape) for values, x in zip(operands, node.operands, strict=True)]
    if node.kind is Kind.RESHAPE:
        return whole[0].reshape(node.shape)
    if node.kind is Kind.SLICE:
        return whole[0][tuple(slice(*node.windows.get(axis, (None,))) for axis in range(len(node.shape)))]
    if node.kind is Kind.PAD and all(min(low, high) >= 0 and not gap for low, high, gap in node.windows.values()):
        margins = [node.windows.get(axis, (0, 0))[:2] for axis in range(len(node.shape))]
        return np.pad(whole[0], margins, constant_values=whole[1])
    if node.kind is Kind.CONCATENATE:
        return np.concatenate(whole, node.axes[0])
    if node.kind is Kind.REDUCE and isinstance(combine := table.TABLE[node.name].evaluate, np.ufunc):
        return combine(combine.reduce(whole[0], node.axes), whole[1])
    return None


def comparison_of(node: Node) -> str | None:
    """EQ, LT, GE and so on."""
    if node.kind is not Kind.POINTWISE or node.name != "stablehlo.compare":
        return None
    return stablehlo.ComparisonDirectionAttr(dict(node.attributes)["comparison_direction"]).value


def literal(node: Node) -> np.ndarray | None:
    """The elements of a constant array, if they can be read."""
    if node.kind is not Kind.CONSTANT or node.value is not None:
        return None
    if node.type.is_complex:  # the bindings cannot hand these over, so they are read from the printed form
        if node.literal is None or len(node.shape) != 1:
            return None
        text = node.literal.operation.get_asm(use_local_scope=True)
        values = np.array([complex(float(real), float(imaginary)) for real, imaginary in _COMPLEX.findall(text)])
    else:
        try:
            values = np.array((node.literal.attributes if node.literal is not None else dict(node.attributes))["value"])
        except (TypeError, ValueError):  # the bindings cannot convert every element type
            return None
    return values if values.shape == node.shape else None


def evaluate(node: Node, bound: Bound = None, largest: int = _LARGEST) -> np.ndarray | None:
    """A small value that depends on no argument. Integers are exact. Floats may differ from XLA's in rounding."""

    def value(node: Node, depth: int) -> Any:
        node = (bound or {}).get(node, node)
        if node not in seen:
            seen[node] = None
            if depth and node.type.element in _DTYPES and node.type.size <= largest and not _truncates(node):
                operands = list(
                    takewhile(lambda found: found is not None, (value(x, depth - 1) for x in node.operands))
                )
                if len(operands) == len(node.operands) and (result := compute(node, operands)) is not None:
                    seen[node] = np.broadcast_to(
                        result if node.type.is_complex else np.real(result), node.shape
                    ).astype(_DTYPES[node.type.element])
        return seen[node]

    seen: dict[Node, np.ndarray | None] = {}
    with np.errstate(all="ignore"):
        return value(node, _DEEPEST)


def integer(node: Node, bound: Bound = None) -> int | None:
    number = None if node.type.is_inexact or node.type.size != 1 else evaluate(node, bound)
    return None if number is None else int(number.item())


def value_of(scalar: Node, bound: Bound = None) -> complex | None:
    number = evaluate(scalar, bound) if scalar.value is None else scalar.value
    return None if number is None else complex(number)


def _truncates(node: Node) -> bool:
    if node.name != "stablehlo.convert" or node.type.is_complex:
        return False
    source = node.operands[0].type
    return source.is_complex or source.is_inexact > node.type.is_inexact
