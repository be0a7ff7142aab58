"""Lets a kernel reach rows whose places it reads from arrays of indices.

That covers dynamic slices and updates, gathers of patches, and copies that reorder the batch, such as a mirror image.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hlotool.ir import Builder, Kind, Node
from hlotool.kernels.description import Shift
from hlotool.layout import Shape, view as views
from hlotool.layout.index_map import AxisMap, IndexMap
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.selection import Selection, layers_of
from hlotool.rewrite.kernels.drafts import Draft, Reach
from hlotool.rewrite.kernels.producers import Producers

_DEEPEST = 12  # copies in a chain
_LONGEST_TABLE = 1 << 14


class Start(NamedTuple):
    indices: Node
    at: IndexMap
    stride: int
    most: int


class Window(NamedTuple):
    array: Node
    at: IndexMap  # where every start is 0
    starts: list[Start]


def read_by(node: Node, at: IndexMap, producers: Producers) -> Window | None:
    if node.kind is Kind.READ_WINDOW:
        window = _dynamic(node, node.shape, at)
    elif (gather := Indexed.of(node)) and gather.is_gather:
        window = _gathered(gather, at)
    else:
        window = _selected(node, at, producers)
    if window is None or window.array in producers.generated:  # XLA would have to store all of it
        return None
    return window if all(start.indices.type.element in ("i32", "i64") for start in window.starts) else None


def _dynamic(op: Node, part: Shape, at: IndexMap) -> Window | None:
    whole, strides = op.operands[0], views.strides_of(op.operands[0].shape)
    inside = at.through(part, whole.shape, [AxisMap(axis) for axis in range(len(part))])
    pairs = zip(op.axes, op.operands[-len(op.axes) :], strict=True)
    starts = [Start(x, _first(at.over_scalar()), strides[axis], whole.shape[axis] - part[axis]) for axis, x in pairs]
    return Window(whole, inside, starts) if inside else None


def _gathered(gather: Indexed, at: IndexMap) -> Window | None:
    array, indices, shape = gather.array, gather.indices, gather.node.shape
    along = {axis: own for own, axis in gather.window_axis_of.items()}
    along |= {
        axis: own for axis in gather.batch_axes for own, paired in gather.paired if paired == gather.index_axis(axis)
    }
    inside = at.through(shape, array.shape, [AxisMap(along.get(axis)) for axis in range(len(shape))])
    axes = [AxisMap(gather.index_axis(axis) if axis in gather.batch_axes else None) for axis in range(len(shape))]
    vectors = at.through(shape, indices.shape, axes)
    if inside is None or vectors is None or len({*vectors.rows} - {None}) > 1:
        return None
    strides, apart = views.strides_of(array.shape), (*views.strides_of(indices.shape), 0)[gather.vector_axis]
    starts = [
        Start(indices, _first(vectors, part * apart), strides[axis], most)
        for part, axis in enumerate(gather.indexed)
        if (most := array.shape[axis] - gather.window_shape[axis])
    ]
    return Window(array, inside, starts)


def _selected(node: Node, at: IndexMap, producers: Producers) -> Window | None:
    """Each axis that the batch cannot follow gets a table. It repays only for an array that is stored anyway."""
    selection, rank = _selection(node, producers, _DEEPEST), range(len(node.shape))
    source = selection.source
    if source is node or selection.has_gaps or (producers.is_fusible(source) and source not in producers.stored):
        return None
    axes, starts = [AxisMap(axis, pieces=selection.maps.get(axis)) for axis in rank], []
    for axis, pieces in selection.maps.items():
        if at.through(node.shape, source.shape, [axes[axis] if x == axis else AxisMap(None) for x in rank]):
            continue
        along = at.through(node.shape, (pieces.length,), [AxisMap(0 if x == axis else None) for x in rank])
        if along is None or len({*along.rows} - {None}) > 1 or pieces.length > _LONGEST_TABLE:
            return None
        table, axes[axis] = Builder().integers(pieces.table().astype(np.int32)), AxisMap(None)
        starts.append(Start(table, _first(along), views.strides_of(source.shape)[axis], source.shape[axis] - 1))
    inside = at.through(node.shape, source.shape, axes)
    return Window(source, inside, starts) if inside else None


def _selection(node: Node, producers: Producers, depth: int) -> Selection:
    """What a chain of copies takes from the one array at its start."""
    layers = layers_of(node) if depth and node.kind is not Kind.WRITE_WINDOW and node not in producers.stored else None
    if not layers or not all(
        producers.spans.together(node, x.source) or x.source.kind is Kind.PARAMETER for x in layers
    ):
        return Selection(node) if not layers or len(layers) > 1 else layers[0]
    inner = [_selection(layer.source, producers, depth - 1) for layer in layers]
    if node.kind is not Kind.CONCATENATE:
        return inner[0].selected(layers[0].maps)
    (axis,), first = node.axes, inner[0]
    others = [{x: each for x, each in part.maps.items() if x != axis} for part in inner]
    if any(part.source is not first.source or maps != others[0] for part, maps in zip(inner, others, strict=True)):
        return Selection(node)
    joined = sum((part.along(axis) for part in inner[1:]), first.along(axis))
    return Selection.of(first.source, {**others[0], axis: joined})


def _first(at: IndexMap, shift: int = 0) -> IndexMap:
    return IndexMap(at.batch, (next(row for row in at.rows if row is not None) + shift,))


def writing(
    draft: Draft, operands: tuple[Node, ...], result: int, write: Node
) -> tuple[Draft, tuple[Node, ...]] | None:
    """That result must be the update. The starts and the whole array, which it overwrites, become the last operands."""
    whole, update, *starts = write.operands
    is_read = any(_unviewed(operand) is _unviewed(whole) for operand in operands)
    if is_read or any(start.type.element not in ("i32", "i64") for start in starts):
        return None
    first, added = draft.operands, len(starts) + 1

    def moved(array: int) -> int:
        return array + added * (array >= first)

    reaches = [x if x.array is None else replace(x, array=moved(x.array)) for x in draft.reaches]
    for number, reach in enumerate(draft.reaches):
        if reach.array == result:
            if (window := _dynamic(write, update.shape, reach.at)) is None:
                return None
            shifts = tuple(Shift(len(reaches) + i, start.stride, start.most) for i, start in enumerate(window.starts))
            reaches[number] = Reach(moved(result), window.at, shifts)
            reaches += [Reach(first + i, start.at) for i, start in enumerate(window.starts)]
    types = [*draft.types[:first], *(x.type for x in (*starts, whole)), *draft.types[first:]]
    types[moved(result)] = whole.type
    buffers, aliases, spares = draft.binding
    aliases = (*((moved(new), old) for new, old in aliases), (moved(result), first + added - 1))
    binding = draft.binding._replace(
        buffers=(*buffers[:first], *[1] * added, *buffers[first:]), aliases=aliases, spares=spares
    )
    draft = Draft(draft.precision, draft.ops, tuple(reaches), tuple(types), first + added, binding)
    return None if draft.cuts is None else (draft, (*operands, *starts, whole))


def _unviewed(node: Node) -> Node:
    return _unviewed(node.operands[0]) if node.is_view or node.kind is Kind.READ_WINDOW else node
