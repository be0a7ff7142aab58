"""Adds sharded updates to a sharded array, where XLA would gather the indices and updates of every scatter."""

from hlotool.ir import Builder, Node, collectives, table
from hlotool.rewrite.common import is_wide
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.partition.per_block import first_index, groups_along, per_block
from hlotool.rewrite.partition.placement import Placement
from hlotool.rewrite.partition.site import Site

_MOST_OPS = 2000


def summed(site: Site) -> list[Node] | None:
    """Each device adds its own updates to zeros, and the sums are scattered."""
    if site.is_exact or site.context.target.scratch_slack is not None or not (chain := _chain(site)):
        return None
    (axis,), x = site.at.sharded_axes, chain[0].array
    groups = groups_along(site.at, axis)

    def body(build: Builder, block: Node, *parts: Node) -> list[Node]:
        total = build.full(0, x.type)
        for op, indices, updates in zip(chain, parts[::2], parts[1::2], strict=True):
            total = build.copy(op.node, (total, indices, updates))
        return [build.pointwise("add", block, collectives.reduce_scatter(build, total, groups, "add", axis))]

    def spread(y: Node, along: int) -> tuple[Node, Placement]:
        return site.new(y), site.at.whole(len(y.shape)).along(along, site.at.spec[axis])

    parts = (y for op in chain for y in (spread(op.indices, op.index_axis(0)), spread(op.windows, 0)))
    return per_block(site.build, [(site.new(x), site.at), *parts], [site.at], body)


def recomputed(site: Site) -> list[Node] | None:
    """Each device gathers what the updates are computed from, and keeps those that fall in its block."""
    if not (chain := _chain(site)):
        return None
    (axis,), ends = site.at.sharded_axes, [y for op in chain for y in (op.indices, op.windows)]
    if not all(axis in op.indexed and axis in op.dropped and op.indices.type.element == "i32" for op in chain):
        return None
    ops, inputs = _computing(ends)
    if len(ops) > _MOST_OPS or 2 * sum(y.type.bytes for y in inputs) > sum(y.type.bytes for y in ends):
        return None
    if not all(y.type.is_plain for y in inputs):
        return None
    groups = groups_along(site.at, axis)

    def body(build: Builder, block: Node, *whole: Node) -> list[Node]:
        new, first = dict(zip(inputs, whole, strict=True)), first_index(build, groups, block.shape[axis])
        for op in ops:
            new[op] = build.copy(op, [new[y] for y in op.operands])
        for each in chain:
            indices = new[each.indices]
            offset = build.broadcast(first, indices.shape, ())
            if each.vector_axis < len(indices.shape):
                part = build.broadcast(build.iota(len(each.indexed), "i32"), indices.shape, (each.vector_axis,))
                is_sharded = build.compare("EQ", part, build.full(each.indexed.index(axis), indices.type))
                offset = build.pointwise("select", is_sharded, offset, build.full(0, indices.type))
            operands = (block, build.pointwise("subtract", indices, offset), new[each.windows])
            block = build.add(each.on(operands, block.type, ()).node)
        return [block]

    gathered = ((site.new(y), site.at.whole(len(y.shape))) for y in inputs)
    return per_block(site.build, [(site.new(chain[0].array), site.at), *gathered], [site.at], body)


def _computing(ends: list[Node]) -> tuple[list[Node], list[Node]]:
    """The cheap ops that give these values, operands first, and what those read."""
    ops, inputs, seen, pending = list[Node](), list[Node](), set[Node](), [(end, False) for end in ends]
    while pending and len(ops) <= _MOST_OPS:
        node, is_ready = pending.pop()
        if is_ready:
            ops.append(node)
        elif node not in seen:
            seen.add(node)
            if table.entry_of(node).fusion <= table.Fusion.REDUCTION:
                pending += [(node, True), *((operand, False) for operand in node.operands)]
            else:
                inputs.append(node)
    return ops, inputs


def _chain(site: Site) -> list[Indexed]:
    """The scatters that add to one array in turn, if this op is the last of them."""
    (axis, *others), chain, x = site.at.sharded_axes, list[Indexed](), site.node
    while (op := Indexed.of(x)) and _is_spread_sum(op, site, axis) and (x is site.node or len(site.users[x]) == 1):
        chain.insert(0, op)
        x = op.array
    following = site.users[site.node][0] if len(site.users[site.node]) == 1 else None
    is_inner = following and (op := Indexed.of(following)) and op.array is site.node and _is_spread_sum(op, site, axis)
    return [] if others or is_inner else chain


def _is_spread_sum(op: Indexed, site: Site, axis: int) -> bool:
    """Whether it is a scatter that adds, whose updates are sharded over the devices that share the array."""
    if op.is_gather or op.combiner != "add" or op.paired or not is_wide(op.node) or not op.is_free_along(0):
        return False
    at = site.placements.get(op.indices)
    is_alike = at is not None and at.spec[op.index_axis(0)] == site.at.spec[axis] and len(at.sharded_axes) == 1
    return is_alike and op.windows.shape[0] % site.at.peers(axis) == 0
