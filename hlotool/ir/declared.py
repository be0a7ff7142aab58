"""Reads and writes the ops that are declared by a table entry alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from hlotool.ir import bodies, query, relations, table
from hlotool.ir.graph import Declared, Kind, Node
from hlotool.ir.types import ValueType, to_mlir
from hlotool.layout.relation import Relation


def read(operation: ir.OpView, operands: tuple[Node, ...], result: ValueType) -> Node | None:
    """None for a form that its entry does not describe."""
    name, attributes = query.name_of(operation), query.attributes_of(operation)
    entry = table.TABLE[name]
    if not _has_closed_regions(operation) or (entry.only_if and not entry.only_if(operation, operands)):
        return None
    if (axes := _acted_axes(entry, attributes, len(operands[0].shape))) is None:
        return None
    lists = {key: _items(attributes[key]) for key in entry.per_axis if key in attributes}
    per_axis = tuple((key, tuple(items[axis] for axis in axes)) for key, items in lists.items())
    others = tuple((key, value) for key, value in attributes.items() if key != entry.axis and key not in lists)
    payload = Declared(per_axis, others, operation if len(operation.regions) else None)
    node = Node(Kind.DECLARED, operands, result, axes, payload, name)
    return node if relations.fits(table.relation_of(node), node) else None


def relation_of_several(node: Node) -> Relation | None:
    """For an op with several results, if the table describes it. Its ports are its operands, then its results."""
    entry = table.TABLE.get(node.name) if node.kind is Kind.OPAQUE and node.result_types else None
    if entry is None or entry.relate is None or not all(port.is_plain for port in relations.port_types(node)):
        return None
    axes = _acted_axes(entry, dict(node.attributes), len(node.operands[0].shape))
    return None if axes is None else entry.relate(replace(node, axes=axes))


def write(node: Node, operands: Sequence[ir.Value]) -> ir.OpView:
    declared = node.declared
    entry, attributes = table.entry_of(node), dict(declared.others)
    if entry.axis is not None:
        attributes[entry.axis] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), node.axes[0])
    for key, items in declared.per_axis:
        acted, idle = dict(zip(node.axes, items, strict=True)), entry.per_axis[key]
        attributes[key] = _attribute([acted.get(axis, idle) for axis in range(len(node.operands[0].shape))], idle)
    regions = 0 if declared.regions_from is None else len(declared.regions_from.regions)
    operation = ir.Operation.create(node.name, [to_mlir(node.type)], list(operands), attributes, regions=regions)
    if declared.regions_from is not None:
        bodies.copy(declared.regions_from, operation)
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


def _acted_axes(entry: table.Entry, attributes: dict[str, ir.Attribute], rank: int) -> tuple[int, ...] | None:
    if entry.axis is not None:
        if (named := attributes.get(entry.axis)) is None:
            return None
        return (named.value % rank,) if isinstance(named, ir.IntegerAttr) else tuple(named)  # one may be negative
    if entry.last:
        return tuple(range(rank - entry.last, rank))
    lists = {key: _items(attributes[key]) for key in entry.per_axis if key in attributes}
    return tuple(axis for axis in range(rank) if any(lists[key][axis] != entry.per_axis[key] for key in lists))


def _has_closed_regions(operation: ir.OpView) -> bool:
    """Whether its regions compute from their arguments alone, and so do the same anywhere and on any device."""
    inner = list(query.nested(operation))
    own = {argument for region in operation.regions for block in region.blocks for argument in block.arguments}
    own.update(result for op in inner for result in op.results)
    names = {query.name_of(op) for op in inner} - {"stablehlo.constant", "stablehlo.return"}
    return all(table.kind_of(name) is Kind.POINTWISE for name in names) and all(
        own.issuperset(op.operands) for op in inner
    )
