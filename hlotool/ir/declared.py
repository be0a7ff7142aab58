"""Reads and writes the ops that are declared by a table entry alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from hlotool.ir import bodies, query, table
from hlotool.ir.graph import Declared, Kind, Node
from hlotool.ir.types import ValueType, to_mlir


def read(operation: ir.OpView, operands: tuple[Node, ...], result: ValueType) -> Node | None:
    """None for a form that its entry does not describe."""
    name, others = query.name_of(operation), query.attributes_of(operation)
    entry, rank = table.TABLE[name], len(operands[0].shape)
    if not bodies.are_self_contained(operation) or (entry.only_if and not entry.only_if(operation, operands)):
        return None
    lists = {key: _items(others.pop(key)) for key in entry.per_axis if key in others}
    if entry.axis is not None:
        if entry.axis not in others:
            return None
        axes: tuple[int, ...] = (others.pop(entry.axis).value % rank,)  # it may count from the end
    elif entry.last:
        axes = tuple(range(rank - entry.last, rank))
    else:
        axes = tuple(axis for axis in range(rank) if any(lists[key][axis] != entry.per_axis[key] for key in lists))
    per_axis = tuple((key, tuple(items[axis] for axis in axes)) for key, items in lists.items())
    detail = Declared(name, per_axis, tuple(others.items()), operation if len(operation.regions) else None)
    node = Node(Kind.DECLARED, operands, result, axes, detail)
    return node if _fits_its_relation(node) else None


def write(node: Node, operands: Sequence[ir.Value]) -> ir.OpView:
    detail: Declared = node.detail
    entry, attributes = table.TABLE[detail.name], dict(detail.others)
    if entry.axis is not None:
        attributes[entry.axis] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), node.axes[0])
    for key, items in detail.per_axis:
        acted, idle = dict(zip(node.axes, items, strict=True)), entry.per_axis[key]
        attributes[key] = _attribute([acted.get(axis, idle) for axis in range(len(node.operands[0].shape))], idle)
    regions = 0 if detail.regions_from is None else len(detail.regions_from.regions)
    operation = ir.Operation.create(detail.name, [to_mlir(node.type)], list(operands), attributes, regions=regions)
    if detail.regions_from is not None:
        bodies.copy(detail.regions_from, operation)
    return operation


def _items(attribute: ir.Attribute) -> list[Any]:
    """An array of integers, or a matrix with a row for each axis."""
    if not isinstance(attribute, ir.DenseIntElementsAttr):
        return list(attribute)
    return [tuple(row) for row in np.reshape(list(attribute), attribute.type.shape).tolist()]


def _attribute(items: list[Any], idle: Any) -> ir.Attribute:
    if isinstance(idle, int):
        return ir.DenseI64ArrayAttr.get(items)
    return ir.DenseIntElementsAttr.get(np.array(items, np.int64).reshape(len(items), len(idle)))


def _fits_its_relation(node: Node) -> bool:
    """Whether each axis that the op is said to leave alone has one size in all its arrays."""
    relation, sizes = table.relation_of(node), dict[int, int]()
    for labels, value in zip(relation.ports, (*node.operands, node), strict=True):
        for label, size in zip(labels, value.shape, strict=True):
            if label not in relation.acted and sizes.setdefault(label, size) != size:
                return False
    return True
