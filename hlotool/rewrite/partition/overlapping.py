"""Says how devices hold a padded array as blocks that overlap, and what each op on it does to a block.

If devices hold b rows each of an array, they hold b + 2 of that array padded by two rows, still b apart. Only a pad
then sends rows. A stencil's slices, pointwise ops and convolutions are the same ops on each block.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Builder, Groups, Kind, Node, ValueType
from hlotool.ir.meshes import Mesh
from hlotool.layout import Shape
from hlotool.rewrite.indexing.indexed import is_as_read
from hlotool.rewrite.indexing.selection import layers_of
from hlotool.rewrite.partition.corners import sliced
from hlotool.rewrite.partition.per_block import first_index
from hlotool.rewrite.partition.placement import Placement


class Split(NamedTuple):
    """Of one axis. Blocks are equally long, start `step` rows apart, and the last one ends with the array.

    Those of a *short* array, which has fewer than `rows`, have `step` rows. The first starts with rows of no meaning.
    """

    mesh_axes: tuple[str, ...]
    peers: int
    step: int

    @property
    def rows(self) -> int:
        """That the blocks cover if they do not overlap."""
        return self.peers * self.step

    def local(self, size: int) -> int:
        return max(size - self.rows, 0) + self.step

    def groups(self, mesh: Mesh) -> Groups:
        return Groups(mesh.groups(self.mesh_axes), across_partitions=True)


@dataclass(frozen=True)
class Blocks:
    """A *strip* is made from the rows at one end of a split axis. Only the devices at that end have its value."""

    mesh: Mesh
    splits: Mapping[int, Split]  # by axis
    ends: Mapping[Split, int]  # the place of the devices that have it, if it is a strip

    @staticmethod
    def of(x: Node, at: Placement) -> "Blocks":
        splits = {
            axis: Split(at.spec[axis], at.peers(axis), x.shape[axis] // at.peers(axis)) for axis in at.sharded_axes
        }
        return Blocks(at.mesh, splits, {})

    def placement(self, rank: int) -> Placement:
        return Placement(self.mesh, tuple(self.splits[a].mesh_axes if a in self.splits else () for a in range(rank)))

    def local(self, shape: Shape) -> Shape:
        return tuple(self.splits[axis].local(n) if axis in self.splits else n for axis, n in enumerate(shape))

    def is_plain(self, x: Node) -> bool:
        """Whether it is an ordinary sharding of that array."""
        return not self.ends and all(x.shape[axis] == split.rows for axis, split in self.splits.items())

    def is_valid(self, x: Node) -> bool:
        """At most one row is missing, none is held more than three times, and no mesh axis has two uses."""
        used = [name for split in (*self.splits.values(), *self.ends) for name in split.mesh_axes]
        covers = all(-1 <= x.shape[axis] - split.rows <= 2 * split.step for axis, split in self.splits.items())
        return covers and len(used) == len(set(used))

    def moved(self, axes: Mapping[int, int]) -> "Blocks":
        """With its axes renumbered. Those that are left out are dropped."""
        return replace(self, splits={axes[axis]: split for axis, split in self.splits.items() if axis in axes})

    def without(self, axis: int) -> "Blocks":
        return replace(self, splits={other: split for other, split in self.splits.items() if other != axis})


class Local(NamedTuple):
    """An op as each device runs it."""

    result: Blocks
    operands: Sequence[Blocks]  # how each must be split
    write: Callable[..., Node]  # takes a builder and the operands' blocks


def local_op(node: Node, lead: Node, known: Mapping[Node, Blocks]) -> Local | None:
    """`lead` is the operand whose blocks the others follow."""
    blocks = known[lead]
    if node.kind is Kind.CONCATENATE and node.axes[0] in blocks.splits:
        return _joined(node, lead, known)
    if node.kind in (Kind.POINTWISE, Kind.CONCATENATE):
        ends = _common_ends([known[x] for x in node.operands if x in known])
        operands = [blocks if x.shape else blocks.moved({}) for x in node.operands]
        return None if ends is None or not lead.shape else _same(node, replace(blocks, ends=ends), operands)
    rule = _convolved if is_as_read(node, "stablehlo.convolution") else _RULES.get(node.kind)
    others = [known[x] for x in node.operands[1:] if x in known]
    return rule(node, blocks) if rule and lead is node.operands[0] and not any(x.ends for x in others) else None


def _common_ends(operands: Sequence[Blocks]) -> dict[Split, int] | None:
    pairs = [pair for blocks in operands for pair in blocks.ends.items()]
    return dict(pairs) if len(dict(pairs)) == len(set(pairs)) else None


def _same(node: Node, result: Blocks, operands: Sequence[Blocks]) -> Local:
    on_block = replace(node, type=node.type.reshaped(result.local(node.shape)))
    return Local(result, operands, lambda build, *blocks: build.copy(on_block, blocks))


def _along_whole_axes(node: Node, blocks: Blocks) -> Local | None:
    if not blocks.splits.keys().isdisjoint(node.axes):
        return None
    if node.kind is not Kind.REDUCE:
        return _same(node, blocks, [blocks])
    kept = (axis for axis in range(len(node.operands[0].shape)) if axis not in node.axes)
    return _same(node, blocks.moved({axis: to for to, axis in enumerate(kept)}), [blocks, blocks.moved({})])


def _transposed(node: Node, blocks: Blocks) -> Local:
    return _same(node, blocks.moved({axis: to for to, axis in enumerate(node.axes)}), [blocks])


def _broadcast(node: Node, blocks: Blocks) -> Local:
    result = blocks.moved(dict(enumerate(node.axes)))
    return Local(result, [blocks], lambda build, x: build.broadcast(x, result.local(node.shape), node.axes))


def _reshaped(node: Node, blocks: Blocks) -> Local | None:
    shape, found = node.operands[0].shape, {(prod(node.shape[:a]), n): a for a, n in enumerate(node.shape)}
    axes = {axis: found[key] for axis in blocks.splits if (key := (prod(shape[:axis]), shape[axis])) in found}
    return _same(node, blocks.moved(axes), [blocks]) if len(set(axes.values())) == len(blocks.splits) else None


def _sliced(node: Node, blocks: Blocks) -> Local | None:
    if not (layers := layers_of(node)):
        return None
    windows, halos, splits, ends = {}, {}, dict(blocks.splits), dict(blocks.ends)
    for axis, along in layers[0].maps.items():
        taken = along.pieces[0].taken
        start, limit = taken[0], taken[-1] + 1
        if split := splits.pop(axis, None):
            size, last = node.operands[0].shape[axis], split.rows - split.step
            thinned = split._replace(step=split.step // taken.step)
            if size < split.rows:
                return None
            if split.step % taken.step == 0 and len(taken) >= max(thinned.rows - 1, 2):
                start -= max(thinned.rows - len(taken), 0) * taken.step
                splits[axis], halos[axis] = thinned, max(-start, 0)
                start, limit = start + halos[axis], limit - last + halos[axis]
            elif limit <= split.local(size) and start <= size - limit:
                ends[split] = 0
            elif start >= last:
                ends[split], start, limit = split.peers - 1, start - last, limit - last
            else:
                return None
        windows[axis] = (start, limit, taken.step)

    def write(build: Builder, x: Node, *_: Node) -> Node:
        for axis in filter(halos.get, halos):
            split = blocks.splits[axis]
            sent = sliced(build, x, {axis: (split.step - halos[axis], split.step, 1)})
            x = build.concatenate([_passed_on(build, sent, split.groups(blocks.mesh), 1), x], axis)
        return sliced(build, x, windows)

    return Local(Blocks(blocks.mesh, splits, ends), [blocks, *(blocks.moved({}) for _ in node.operands[1:])], write)


def _joined(node: Node, body: Node, known: Mapping[Node, Blocks]) -> Local | None:
    """A split array with a few rows before and after it."""
    (axis,), blocks, place = node.axes, known[body], node.operands.index(body)
    split, sides = blocks.splits[axis], (node.operands[:place], node.operands[place + 1 :])
    side_ends = [_common_ends([known[x] for x in side if x in known]) for side in sides]
    if None in side_ends or any(sum(x.shape[axis] for x in side) > split.step for side in sides):
        return None
    owners = [_taken_end(each or {}, split) for each in side_ends]
    if (ends := _common_ends([blocks, *(replace(blocks, ends=each or {}) for each in side_ends)])) is None:
        return None
    is_short = body.shape[axis] < split.rows
    if is_short and (node.shape[axis] != split.rows or sides[1] or owners[0] not in (None, 0)):
        return None

    def write(build: Builder, *parts: Node) -> Node:
        if is_short:
            return _with_first_row(build, parts[1], split.groups(blocks.mesh), axis, parts[0])
        head, tail = (build.concatenate(x, axis) if x else None for x in (parts[:place], parts[place + 1 :]))
        return _widened(build, parts[place], blocks, axis, (head, tail), owners)

    operands = [blocks if index == place else blocks.without(axis) for index in range(len(node.operands))]
    return Local(replace(blocks, ends=ends), operands, write)


def _taken_end(ends: dict[Split, int], split: Split) -> int | None:
    """Removes and gives the one among the same devices. The strip's source may have had another step."""
    same = next((each for each in ends if each.mesh_axes == split.mesh_axes), None)
    return ends.pop(same) if same else None


def _with_first_row(build: Builder, x: Node, groups: Groups, axis: int, row: Node) -> Node:
    """A select, which fuses with what computes `x`."""
    rows = build.iota(x.shape[axis], "i32")
    rows = build.pointwise("add", rows, build.broadcast(first_index(build, groups, 1), rows.shape, ()))
    is_first = build.broadcast(build.compare("EQ", rows, build.full(0, rows.type)), x.shape, (axis,))
    return build.pointwise("select", is_first, build.broadcast(row, x.shape, range(len(x.shape))), x)


def _widened(
    build: Builder, x: Node, blocks: Blocks, axis: int, rims: Sequence[Node | None], owners: Sequence[int | None]
) -> Node:
    """With halos, which are the two `rims` at the array's ends. `owners` are the places that have them, if not all."""
    split, halos = blocks.splits[axis], list[Node | None]()
    groups, last = split.groups(blocks.mesh), split.peers - 1
    for rim, owner, end, hop in zip(rims, owners, (0, last), (1, -1), strict=True):
        if rim is None:
            halos.append(None)
            continue
        start = split.step - rim.shape[axis] if hop > 0 else x.shape[axis] - split.step
        sent = sliced(build, x, {axis: (start, start + rim.shape[axis], 1)})
        if owner in (None, end):
            halos.append(_at_place(build, groups, end, rim, _passed_on(build, sent, groups, hop)))
        else:  # the rim comes from the other end, and takes the link that closes the ring
            halos.append(_passed_on(build, _at_place(build, groups, last - end, rim, sent), groups, hop))
    return build.concatenate([part for part in (halos[0], x, halos[1]) if part], axis)


def _passed_on(build: Builder, x: Node, groups: Groups, hops: int) -> Node:
    return build.permute(x, groups, [(place + hops) % groups.peers for place in range(groups.peers)])


def _at_place(build: Builder, groups: Groups, place: int, there: Node, elsewhere: Node) -> Node:
    if there is elsewhere:
        return there
    is_there = build.compare("EQ", first_index(build, groups, 1), build.scalar(place, "i32"))
    return build.pointwise("select", build.broadcast(is_there, there.shape, ()), there, elsewhere)


def _filled(build: Builder, x: Node, blocks: Blocks, axis: int, margins: Sequence[int], fill: Node) -> Node:
    shapes = [(*x.shape[:axis], rows, *x.shape[axis + 1 :]) for rows in margins]
    rims = [build.broadcast(fill, shape, ()) if shape[axis] else None for shape in shapes]
    return _widened(build, x, blocks, axis, rims, (None, None))


def _padded(node: Node, blocks: Blocks) -> Local | None:
    splits, ends, margins = dict(blocks.splits), dict(blocks.ends), node.windows
    halos, placed = {}, list[tuple[Split, int, int]]()
    for axis, (low, high, interior) in node.windows.items():
        size, is_plain = node.shape[axis], not interior and min(low, high) >= 0
        if axis in splits:
            if node.operands[0].shape[axis] < splits[axis].rows or min(low, high) < 0:
                return None
            if is_plain and max(low, high) <= splits[axis].step:
                halos[axis] = margins.pop(axis)[:2]
            elif low + high == interior and node.operands[0].shape[axis] == splits[axis].rows:
                splits[axis] = splits[axis]._replace(step=splits[axis].step * (interior + 1))
            else:
                return None
        elif split := next((x for x in ends if size - low - high <= x.step < x.rows <= size), None):
            # A strip goes back into a split array, as in the gradient of a slice. Only one block may hold it.
            last = split.rows - split.step
            if not is_plain or size - max(low, high) > split.step:
                return None
            margins[axis] = (low, high - last, 0) if low < high else (low - last, high, 0)
            splits[axis] = split
            placed.append((split, ends.pop(split), 0 if low < high else split.peers - 1))

    def write(build: Builder, x: Node, fill: Node) -> Node:
        for axis, rows in halos.items():
            x = _filled(build, x, blocks, axis, rows, fill)
        for split, owner, place in placed:
            groups = split.groups(blocks.mesh)
            moved = _passed_on(build, x, groups, place - owner)
            x = _at_place(build, groups, place, moved, build.broadcast(fill, x.shape, ()))
        return build.pad(x, fill, margins)

    return Local(Blocks(blocks.mesh, splits, ends), [blocks, blocks.moved({})], write)


def _convolved(node: Node, blocks: Blocks) -> Local | None:
    """Its own padding along a split axis becomes a halo."""
    attributes = dict(node.attributes)
    numbers = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
    places = numbers.input_spatial_dimensions
    if numbers.input_feature_dimension in blocks.splits or attributes["batch_group_count"].value != 1:
        return None
    if not (places and all(x.type.is_plain for x in node.operands)):
        return None
    strides, hops = (list(attributes.get(key, [1] * len(places))) for key in ("window_strides", "lhs_dilation"))
    padding = np.array(attributes.get("padding", np.zeros((len(places), 2))), np.int64)
    splits, halos = dict(blocks.moved({numbers.input_batch_dimension: numbers.output_batch_dimension}).splits), {}
    for index, (axis, to) in enumerate(zip(places, numbers.output_spatial_dimensions, strict=True)):
        if split := blocks.splits.get(axis):
            halos[axis] = padding[index].tolist()
            if node.operands[0].shape[axis] < split.rows or node.shape[to] * strides[index] < split.rows:
                return None
            if hops[index] != 1 or split.step % strides[index] or not all(0 <= n <= split.step for n in halos[axis]):
                return None
            splits[to], padding[index] = split._replace(step=split.step // strides[index]), 0
    result = replace(blocks, splits=splits)

    def write(build: Builder, x: Node, weights: Node) -> Node:
        for axis, rows in halos.items():
            x = _filled(build, x, blocks, axis, rows, build.scalar(0, x.type.element))
        items = tuple({**attributes, "padding": ir.DenseElementsAttr.get(padding)}.items())
        value_type = ValueType(result.local(node.shape), node.type.element)
        return build.add(replace(node, operands=(x, weights), type=value_type, attributes=items))

    return Local(result, [blocks, blocks.moved({})], write)


_RULES: dict[Kind, Callable[[Node, Blocks], Local | None]] = {
    Kind.SLICE: _sliced,
    Kind.READ_WINDOW: _sliced,
    Kind.PAD: _padded,
    Kind.RESHAPE: _reshaped,
    Kind.TRANSPOSE: _transposed,
    Kind.BROADCAST: _broadcast,
    Kind.REVERSE: _along_whole_axes,
    Kind.ROLL: _along_whole_axes,
    Kind.REDUCE: _along_whole_axes,
}
