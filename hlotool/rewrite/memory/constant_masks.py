"""Finds the zeros of arrays that depend on no argument, such as the dealiasing mask `abs(fftfreq(n)) < 1 / 3`."""

import operator
from dataclasses import dataclass
from math import prod

import numpy as np
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Graph, Kind, Node, constants
from hlotool.rewrite.common import is_op

_LARGEST = 1 << 16  # elements that are held for one array
_LARGEST_LITERAL = 1 << 24
_WHOLE = 1 << 24  # up to here, every type below holds every integer
_SMALLEST = 2.0**-24  # keeps products far from underflow
_ROUNDING = 2.0**-21  # more than the relative error of one op, even a division by way of the reciprocal
_ELEMENTS = ("i1", "i32", "i64", "f32", "f64")
_ON_TRUTHS = ("and", "or", "not")
_ON_INTEGERS = ("add", "subtract", "remainder", "select")  # these could magnify a relative error
_ON_ANY = ("abs", "convert", "divide", "mask", "multiply", "negate")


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
            if node.kind is Kind.POINTWISE and node.name == "stablehlo.compare":
                truths, doubts = _compared(node, *operands)
                found[node] = truths | doubts
                if not doubts.any():
                    known[node] = _Known(truths.astype(float), 0)
            elif (value := _evaluated(node, operands)) is not None:
                known[node], found[node] = value, value.values != 0
    return found


def _literal(node: Node) -> np.ndarray | None:
    is_readable = node.literal is not None and node.type.element in _ELEMENTS and node.type.size <= _LARGEST_LITERAL
    return constants.literal(node) if is_readable else None


def _compared(node: Node, left: _Known, right: _Known) -> tuple[np.ndarray, np.ndarray]:
    attributes = dict(node.attributes)
    direction = constants.comparison_of(node)
    assert direction is not None
    doubts = np.abs(left.values - right.values) < left.error * np.abs(left.values) + right.error * np.abs(right.values)
    if "compare_type" in attributes and stablehlo.ComparisonTypeAttr(attributes["compare_type"]).value == "TOTALORDER":
        doubts |= left.values == right.values  # it tells -0 from 0
    return getattr(operator, direction.lower())(left.values, right.values), doubts


def _evaluated(node: Node, operands: list[_Known]) -> _Known | None:
    error = sum(operand.error for operand in operands)
    if not _keeps_error_bound(node, is_exact=not error):
        return None
    dtype = bool if node.type.element == "i1" else float
    if (values := constants.compute(node, [operand.values.astype(dtype) for operand in operands])) is None:
        return None
    values = np.asarray(np.real(values), float)
    if not ((values == 0) | ((np.abs(values) >= _SMALLEST) & (np.abs(values) < _WHOLE))).all():
        return None
    if error or node.name == "stablehlo.divide" or (values % 1).any():
        error += _ROUNDING
    return _Known(values, error) if error < _ROUNDING * 64 else None


def _keeps_error_bound(node: Node, is_exact: bool) -> bool:
    if node.kind is not Kind.POINTWISE:
        is_compact = node.kind in (Kind.BROADCAST, Kind.TRANSPOSE)
        return is_compact or (node.type.size <= _LARGEST and node.kind is not Kind.REDUCE)
    if node.type.element == "i1":
        return is_op(node, *_ON_TRUTHS)
    if is_exact and not is_op(node, "divide"):
        return is_op(node, *_ON_INTEGERS, *_ON_ANY)
    return node.type.is_inexact and is_op(node, *_ON_ANY)
