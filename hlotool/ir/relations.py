"""How each op relates the axes of its operands and results, and how its fields follow a change of axis order."""

from dataclasses import replace
from typing import Any

from hlotool.ir.graph import DotAxes, Node
from hlotool.ir.types import ValueType
from hlotool.layout.relation import RESULT, LabelOrder, Relation

Stored = list[LabelOrder]
"""For each port, the digits that its axes hold once an order is chosen."""


def port_types(node: Node) -> tuple[ValueType, ...]:
    """The op's own operands, then its results."""
    own = len(node.operands) - (node.regions[0].captures if node.regions else 0)
    return (*(x.type for x in node.operands[:own]), *((node.type,) if node.result_types is None else node.result_types))


def fits(relation: Relation, node: Node) -> bool:
    """Whether each axis that the op is said to leave alone has one size in all its arrays."""
    sizes, types = dict[int, int](), port_types(node)
    return [len(labels) for labels in relation.ports] == [len(port.shape) for port in types] and all(
        label in relation.acted or sizes.setdefault(label, size) == size
        for labels, port in zip(relation.ports, types, strict=True)
        for label, size in zip(labels, port.shape, strict=True)
    )


def along_axes(node: Node) -> Relation:
    """All arrays have the same axes or are scalars, and the op acts along `node.axes` alone."""
    return Relation(tuple(map(_labels, port_types(node))), node.axes)


def along_last_axes(node: Node) -> Relation:
    return replace(along_axes(node), last=node.axes)


def along_first_axes(node: Node) -> Relation:
    return replace(along_axes(node), first=node.axes)


def iota(node: Node) -> Relation:
    return Relation(((0,),), acted=(0,))


def broadcast(node: Node) -> Relation:
    return Relation((node.axes, _labels(node.type)))


def reduce(node: Node) -> Relation:
    """Each result has an operand and an initial value."""
    labels, results = _labels(node.operands[0].type), len(port_types(node)) // 3
    kept = tuple(label for label in labels if label not in node.axes)
    return Relation((labels,) * results + ((),) * results + (kept,) * results, node.axes)


def dot(node: Node) -> Relation:
    axes, lhs = node.dot_axes, _labels(node.operands[0].type)
    shared = {right: left for left, right in axes.batch + axes.contracted}
    rhs = tuple(shared.get(axis, len(lhs) + axis) for axis in _labels(node.operands[1].type))
    batch = tuple(left for left, _ in axes.batch)
    lhs_free = tuple(label for label in lhs if label not in rhs)
    rhs_free = tuple(label for label in rhs if label not in lhs)
    contracted = tuple(left for left, _ in axes.contracted)
    return Relation((lhs, rhs, batch + lhs_free + rhs_free), contracted, result_groups=(batch, lhs_free, rhs_free))


def moved_axes(node: Node, relation: Relation, stored: Stored) -> dict[str, Any]:
    labels = [digit.axis for digit in stored[0]]
    return {"axes": tuple(labels.index(axis) for axis in node.axes)}


def moved_broadcast(node: Node, relation: Relation, stored: Stored) -> dict[str, Any]:
    return {"axes": tuple(stored[RESULT].index(digit) for digit in stored[0])}


def moved_dot(node: Node, relation: Relation, stored: Stored) -> dict[str, Any]:
    lhs, rhs, _ = stored
    shared = [(digit.axis, (axis, rhs.index(digit))) for axis, digit in enumerate(lhs) if digit in rhs]
    batch = tuple(pair for label, pair in shared if label not in relation.acted)
    contracted = tuple(pair for label, pair in shared if label in relation.acted)
    return {"payload": DotAxes(batch, contracted)}


def _labels(array: ValueType) -> tuple[int, ...]:
    return tuple(range(len(array.shape)))
