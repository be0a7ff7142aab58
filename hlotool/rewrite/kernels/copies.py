"""Follows an index map through the ops that a kernel takes in: FFTs, pointwise ops, and those that only copy."""

from collections import defaultdict
from math import prod

import numpy as np

from hlotool.ir import Kind, Node, table
from hlotool.kernels.lengths import LONGEST
from hlotool.layout import Shape, view as views
from hlotool.layout.index_map import AxisMap, IndexMap
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.indexing.selection import layers_of

Sources = list[tuple[Node, IndexMap]]
MOST_CHANNELS = 8  # short axes may be unrolled, so that one row of the kernel has several of the array's
_LONGEST_ROW = 2 * LONGEST


def into_operands(node: Node, at: IndexMap) -> Sources | None:
    """The arrays that the map's elements came from. None if some map into one would not have the form of a map."""
    if node.kind is Kind.POINTWISE:
        return [(operand, at) for operand in node.operands]
    if node.kind is Kind.FFT:
        found = across_transform(at, node.shape[-1], node.operands[0].shape[-1])
        return [(node.operands[0], found)] if found else None
    arrays = node.operands if node.kind is Kind.CONCATENATE else node.operands[:1]
    sources = [(x, found) for port, x in enumerate(arrays) if (found := _into_operand(node, at, port))]
    return [source for source in sources if any(source[1].present)] if len(sources) == len(arrays) else None


def across_transform(at: IndexMap, length: int, other: int) -> IndexMap | None:
    """The whole rows, of the `other` length, on the other side of an FFT."""
    if any(stride % length for axis in at.batch for _, stride in axis):
        return None
    batch = tuple(tuple(x._replace(stride=x.stride // length * other) for x in axis) for axis in at.batch)
    starts = dict.fromkeys(row // length * other for row in at.rows if row is not None)
    return IndexMap(batch, tuple(row for start in starts for row in range(start, start + other)))


def _into_operand(node: Node, at: IndexMap, port: int) -> IndexMap | None:
    """Elements that came from another operand are absent."""
    if node.kind is Kind.RESHAPE:
        return at
    if node.kind is Kind.TRANSPOSE:
        return at.transposed(node.shape, views.inverse_permutation(node.axes))
    operand = node.operands[port]
    if node.kind is Kind.BROADCAST:
        axes = [AxisMap(node.axes.index(axis) if axis in node.axes else None) for axis in range(len(node.shape))]
    elif any(node.shape[axis] > _LONGEST_ROW for axis in node.axes) and not layers_of(node):
        return None
    else:
        axes = [_source(node, axis, port) if axis in node.axes else AxisMap(axis) for axis in range(len(node.shape))]
    return at.through(node.shape, operand.shape, axes) or _with_swapped_halves(node, at)


def _with_swapped_halves(node: Node, at: IndexMap) -> IndexMap | None:
    """`fftshift` of an even length reverses a digit of size 2, so the batch may run along it."""
    if node.kind is not Kind.ROLL or 2 * node.index != node.shape[axis := node.axes[0]]:
        return None
    shape = (prod(node.shape[:axis]), 2, prod(node.shape[axis:]) // 2)
    return at.through(shape, shape, [AxisMap(0), AxisMap(1, -1, 1), AxisMap(2)])


def into_result(node: Node, at: IndexMap, port: int) -> IndexMap | None:
    """The map that should cover the result, given one that covers an operand. `into_operands` tells if it fits."""
    shape, longest = node.operands[port].shape, MOST_CHANNELS * _LONGEST_ROW
    if node.kind in (Kind.POINTWISE, Kind.RESHAPE):
        return at
    if node.kind is Kind.FFT:
        return covering(across_transform(at, shape[-1], node.shape[-1]), node)
    if node.kind in (Kind.REVERSE, Kind.ROLL):  # the first is its own inverse, and so is the only roll of a batch
        return covering(_into_operand(node, at, port), node)
    if not table.entry_of(node).copies or (node.kind is Kind.PAD and port):
        return None
    moves = {Kind.TRANSPOSE: views.inverse_permutation(node.axes), Kind.BROADCAST: node.axes}
    return covering(at.carried(shape, node.shape, moves.get(node.kind, range(len(shape))), longest), node)


def covering(at: IndexMap | None, node: Node) -> IndexMap | None:
    """With that map's batch. None unless it is a few rows that a kernel can hold."""
    found = at and at.covering(node.type.size, MOST_CHANNELS * _LONGEST_ROW)
    is_short = found and (len(found.rows) <= _LONGEST_ROW or len(channels(found, node.shape)[0].rows) <= _LONGEST_ROW)
    return found if is_short else None


def channels(at: IndexMap, shape: Shape) -> list[IndexMap]:
    """Parts a covering map into rows that each run along one axis, if those are few."""
    if len(at.rows) == 1:
        return [at]
    rows = np.array(at.rows)
    indices = np.unravel_index(rows, shape)
    longest = max(reversed(range(len(shape))), key=lambda axis: len(np.unique(indices[axis])))
    starts = rows - indices[longest] * views.strides_of(shape)[longest]
    parts: defaultdict[int, list[int]] = defaultdict(list)
    for start, row in zip(starts.tolist(), rows.tolist(), strict=True):
        parts[start].append(row)
    return [IndexMap(at.batch, tuple(part)) for part in parts.values()] if len(parts) <= MOST_CHANNELS else [at]


def _source(node: Node, axis: int, port: int) -> AxisMap:
    if layers := layers_of(node):
        return AxisMap(axis, pieces=layers[port].along(axis))
    low, _, interior = node.windows[axis]
    sources, gaps = np.divmod(np.arange(node.shape[axis]) - low, interior + 1)
    is_present = (gaps == 0) & (sources >= 0) & (sources < node.operands[0].shape[axis])
    return AxisMap(axis, pieces=Piecewise.fitted(np.where(is_present, sources, -1)))
