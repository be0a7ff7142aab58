"""Follows an index map through the ops that only copy elements."""

import numpy as np

from hlotool.ir import Kind, Node, table
from hlotool.kernels.description import LONGEST
from hlotool.layout import view as views
from hlotool.layout.index_map import AxisMap, IndexMap
from hlotool.rewrite.indexing.selection import layers_of

Sources = list[tuple[Node, IndexMap]]
_LONGEST_ROW = 2 * LONGEST


def into_operands(node: Node, at: IndexMap) -> Sources | None:
    """The arrays that the map's elements came from. None if some map into one would not have the form of a map."""
    arrays = node.operands if node.kind is Kind.CONCATENATE else node.operands[:1]
    sources = [(x, found) for port, x in enumerate(arrays) if (found := _into_operand(node, at, port))]
    return [source for source in sources if any(source[1].present)] if len(sources) == len(arrays) else None


def _into_operand(node: Node, at: IndexMap, port: int) -> IndexMap | None:
    """Elements that came from another operand are absent."""
    if node.kind is Kind.RESHAPE:
        return at
    if node.kind is Kind.TRANSPOSE:
        return at.transposed(node.shape, views.inverse_permutation(node.axes))
    operand = node.operands[port]
    if node.kind is Kind.BROADCAST:
        axes = [AxisMap(node.axes.index(axis) if axis in node.axes else None) for axis in range(len(node.shape))]
    else:
        axes = [_source(node, axis, port) if axis in node.axes else AxisMap(axis) for axis in range(len(node.shape))]
    return at.through(node.shape, operand.shape, axes)


def into_result(node: Node, at: IndexMap, port: int) -> IndexMap | None:
    """The map that covers the result, given one that covers an operand. The op must leave the batch alone."""
    shape = node.operands[port].shape
    if node.kind is Kind.RESHAPE:
        return at
    if node.kind is Kind.TRANSPOSE:
        moved = at.transposed(shape, node.axes)
    elif table.entry_of(node).copies and node.kind is not Kind.BROADCAST:
        anywhere = [np.zeros(size, int) if axis in node.axes else None for axis, size in enumerate(shape)]
        moved = at.through(shape, node.shape, [AxisMap(axis, table=found) for axis, found in enumerate(anywhere)])
    else:
        return None
    return moved and moved.covering(node.type.size, _LONGEST_ROW)


def _source(node: Node, axis: int, port: int) -> AxisMap:
    if layers := layers_of(node):
        along = layers[port].along(axis)
        piece, *others = along.pieces
        is_affine = not others and piece.start is not None
        return AxisMap(axis, piece.step, piece.taken[0]) if is_affine else AxisMap(axis, table=along.table())
    low, _, interior = node.windows[axis]
    sources, gaps = np.divmod(np.arange(node.shape[axis]) - low, interior + 1)
    return AxisMap(axis, table=np.where((gaps == 0) & (sources < node.operands[0].shape[axis]), sources, -1))
