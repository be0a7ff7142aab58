"""Finds the zeros of arrays that depend on no argument, such as the dealiasing mask `abs(fftfreq(n)) < 1 / 3`."""

from dataclasses import dataclass
from math import prod

import numpy as np
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir.graph import Graph, Kind, Node

_LARGEST = 1 << 16  # elements that are held for one array
_LARGEST_LITERAL = 1 << 24
_WHOLE = 1 << 24  # up to here, every type below holds every integer
_SMALLEST = 2.0**-24  # keeps products far from underflow
_ROUNDING = 2.0**-21  # more than the relative error of one op, even a division by way of the reciprocal
_ELEMENTS = ("i1", "i32", "i64", "f32", "f64")
_ON_INTEGERS = {"add": np.add, "subtract": np.subtract, "remainder": np.fmod, "select": np.where}
_ON_TRUTHS = {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
_ON_ANY = {"abs": np.abs, "convert": np.asarray, "divide": np.divide, "multiply": np.multiply, "negate": np.negative}
_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@dataclass(frozen=True)
class _Known:
    values: np.ndarray  # float64, of length 1 along each axis where the array repeats
    error: float  # relative. Without any, the values are integers


def may_be_nonzero(graph: Graph) -> dict[Node, np.ndarray]:
    """Truths that broadcast to each node's shape. A comparison that rounding could decide counts as true."""
    known: dict[Node, _Known] = {}
    found: dict[Node, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node.kind is Kind.CONSTANT and (literal := _literal(node)) is not None:
                found[node] = literal != 0
            if node.type.element not in _ELEMENTS or not all(operand in known for operand in node.operands):
                continue
            operands = [known[operand] for operand in node.operands]
            if prod(map(max, zip(*(x.values.shape for x in operands), strict=False))) > _LARGEST:
                continue
            if node.kind is Kind.POINTWISE and node.detail == "stablehlo.compare":
                truths, doubts = _compared(node, *operands)
                found[node] = truths | doubts
                if not doubts.any():
                    known[node] = _Known(truths.astype(float), 0)
            elif (value := _evaluated(node, operands)) is not None:
                known[node], found[node] = value, value.values != 0
    return found


def _literal(node: Node) -> np.ndarray | None:
    if node.literal is None or node.type.element not in _ELEMENTS or node.type.size > _LARGEST_LITERAL:
        return None
    try:
        values = np.array(node.literal.attributes["value"])
    except (TypeError, ValueError):  # the bindings cannot hand over every kind of attribute
        return None
    return values if values.shape == node.shape else None


def _compared(node: Node, left: _Known, right: _Known) -> tuple[np.ndarray, np.ndarray]:
    attributes = dict(node.attributes)
    direction = stablehlo.ComparisonDirectionAttr(attributes["comparison_direction"]).value
    doubts = np.abs(left.values - right.values) < left.error * np.abs(left.values) + right.error * np.abs(right.values)
    if "compare_type" in attributes and stablehlo.ComparisonTypeAttr(attributes["compare_type"]).value == "TOTALORDER":
        doubts |= left.values == right.values  # it tells -0 from 0
    return _COMPARISONS[direction](left.values, right.values), doubts


def _evaluated(node: Node, operands: list[_Known]) -> _Known | None:
    error = sum(operand.error for operand in operands)
    if node.kind is Kind.POINTWISE:
        values = _pointwise(node, [operand.values for operand in operands], is_exact=not error)
    else:
        values = _laid_out(node, [operand.values for operand in operands])
    if values is None:
        return None
    values = np.asarray(values, float)
    if not ((values == 0) | ((np.abs(values) >= _SMALLEST) & (np.abs(values) < _WHOLE))).all():
        return None
    if error or node.detail == "stablehlo.divide" or (values % 1).any():
        error += _ROUNDING
    return _Known(values, error) if error < _ROUNDING * 64 else None


def _pointwise(node: Node, operands: list[np.ndarray], is_exact: bool) -> np.ndarray | None:
    name = node.detail.removeprefix("stablehlo.")
    if node.type.element == "i1":
        return _ON_TRUTHS[name](*operands) if name in _ON_TRUTHS else None
    if name in _ON_INTEGERS and is_exact:
        return _ON_INTEGERS[name](*operands)  # type: ignore[operator]
    if name in _ON_ANY and (node.type.is_inexact or (is_exact and name != "divide")):
        return _ON_ANY[name](*operands)  # type: ignore[operator]
    return None


def _laid_out(node: Node, operands: list[np.ndarray]) -> np.ndarray | None:
    if node.kind is Kind.BROADCAST:
        by_axis = dict(zip(node.axes, operands[0].shape, strict=True))
        shape = [by_axis.get(axis, 1) for axis in range(len(node.shape))]
        return operands[0].transpose(np.argsort(node.axes).tolist()).reshape(shape)
    if node.kind is Kind.TRANSPOSE:
        return operands[0].transpose(node.axes)
    if node.type.size > _LARGEST:
        return None
    if node.kind is Kind.CONSTANT:
        return _literal(node) if node.detail is None else np.array(node.detail)
    if node.kind is Kind.IOTA:
        return np.arange(node.type.size)
    if node.kind is Kind.RESHAPE:
        return np.broadcast_to(operands[0], node.operands[0].shape).reshape(node.shape)
    if node.kind is Kind.CONCATENATE:
        parts = [np.broadcast_to(values, x.shape) for values, x in zip(operands, node.operands, strict=True)]
        return np.concatenate(parts, node.axes[0])
    return None
