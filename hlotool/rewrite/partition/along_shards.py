"""Runs an op that acts along a sharded axis with no gather: it combines results, or trades the axis for another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import pi

from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import (
    Builder,
    Effect,
    Graph,
    Groups,
    Kind,
    New,
    Node,
    Transform,
    collectives,
    names,
    parameter,
    query,
    rebuild,
)
from hlotool.rewrite.common import Context, is_wide, rewrite
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.selection import layers_of
from hlotool.rewrite.partition.per_block import first_index, groups_along, per_block
from hlotool.rewrite.partition.placement import Placement, Placements, global_nodes, in_placed_blocks

_INDEX_TYPES = ("i32", "i64")


@dataclass(frozen=True)
class _Site:
    """An op, and how its first operand is sharded."""

    build: Builder
    node: Node
    new: New
    at: Placement
    placements: Placements
    users: Mapping[Node, list[Node | None]]
    is_exact: bool

    @property
    def x(self) -> Node:
        return self.node.operands[0]

    @property
    def axis(self) -> int | None:
        """The sharded axis that it acts along, if there is just one."""
        axes = [axis for axis in self.node.axes if self.at.spec[axis]]
        return axes[0] if len(axes) == 1 else None

    def scalars(self, *nodes: Node) -> list[tuple[Node, Placement]]:
        return [(self.new(node), self.at.whole(0)) for node in nodes]


_Rule = Callable[[_Site], list[Node] | None]
"""Gives the op's results."""


@rewrite("local ops", exact=True, whole=True, suits="smallest_respelled_bytes", is_recent=True)
def keep_local(graph: Graph, context: Context) -> Graph:
    """Keeps a scan, top_k, window, scatter or 1-D FFT of a sharded array from gathering it."""

    def is_candidate(node: Node) -> bool:
        return _key(node) in _RULES and context.target.is_worth_respelling(node.operands[0].type.bytes)

    def in_block(block: Graph, placements: Placements) -> Graph:
        users, several = block.users(), dict[Node, list[Node]]()

        def localize(build: Builder, node: Node, new: New) -> Node | None:
            if node.kind is Kind.RESULT:
                return several[node.operands[0]][node.index] if node.operands[0] in several else None
            x = node.operands[0] if is_candidate(node) else None
            if x is None or (at := placements.get(x)) is None or not (at.sharded_axes and at.divides(x)):
                return None
            for rule in _RULES[_key(node)]:
                if results := rule(_Site(build, node, new, at, placements, users, context.exact)):
                    context.fire(f"{_key(node).rpartition('.')[2]}: {(rule.__doc__ or '').rstrip('.').lower()}", node)
                    several[node] = results
                    return None if node.result_types else results[0]
            return None

        return rebuild(block, localize)

    assert context.module is not None
    return in_placed_blocks(graph, context.module, in_block) if any(map(is_candidate, global_nodes(graph))) else graph


def _key(node: Node) -> str:
    is_plain = node.kind is not Kind.OPAQUE or not (
        node.effect > Effect.NONE or any("." in key for key, _ in node.attributes)
    )
    return (node.name or node.kind) if is_plain else ""


def _scanned(site: _Site) -> list[Node] | None:
    """Each device scans its block, and adds the totals of the blocks before."""
    node, axis = site.node, site.axis
    if node.kind is not Kind.DECLARED or axis is None or node.axes != (axis,):
        return None
    window, length = {key: items[0] for key, items in node.declared.per_axis}, node.shape[axis]
    padding, size = window.pop("padding", None), window.pop("window_dimensions")
    if size != length or padding not in ((length - 1, 0), (0, length - 1)) or set(window.values()) - {1}:
        return None
    assert node.declared.regions_from is not None
    combiner = query.name_of(node.declared.regions_from.regions[0].blocks[0].operations[0])
    if node.shape != site.x.shape or (site.is_exact and node.type.is_inexact and combiner not in names.IDEMPOTENT):
        return None
    if node.type.is_inexact and not is_wide(node) and combiner not in names.IDEMPOTENT:
        return None
    groups, is_forward = groups_along(site.at, axis), padding[0] > 0

    def body(build: Builder, x: Node, initial: Node) -> list[Node]:
        rows = x.shape[axis]
        own = {"window_dimensions": (rows,), "padding": ((rows - 1, 0) if is_forward else (0, rows - 1),)}
        declared = replace(
            node.declared, per_axis=tuple((key, own.get(key, old)) for key, old in node.declared.per_axis)
        )
        scan = build.add(replace(node, operands=(x, initial), type=x.type, payload=declared))
        kept = tuple(other for other in range(len(x.shape)) if other != axis)

        def reduced(y: Node) -> Node:
            result = y.type.reshaped(tuple(y.shape[other] for other in kept))
            return build.add(Node(Kind.REDUCE, (y, initial), result, (axis,), name=combiner))

        total = build.reshape(reduced(x), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        totals = collectives.all_gather(build, total, groups, axis)
        places = build.broadcast(build.iota(groups.peers, "i32"), totals.shape, (axis,))
        here = build.broadcast(first_index(build, groups, 1), totals.shape, ())
        counts = build.compare("LT" if is_forward else "GT", places, here)
        offset = reduced(build.pointwise("select", counts, totals, build.broadcast(initial, totals.shape, ())))
        return [build.pointwise(combiner.partition(".")[2], build.broadcast(offset, x.shape, kept), scan)]

    return per_block(site.build, [(site.new(site.x), site.at), *site.scalars(node.operands[1])], [site.at], body)


def _best_of_each(site: _Site) -> list[Node] | None:
    """Each device searches its own block."""
    node, last = site.node, len(site.x.shape) - 1
    assert node.result_types is not None
    (count,), groups = node.result_types[0].shape[last:], groups_along(site.at, last)
    if count * groups.peers > site.x.shape[last]:
        return None

    def top(build: Builder, x: Node) -> list[Node]:
        types = tuple(each.reshaped((*x.shape[:last], count)) for each in node.result_types or ())
        op = build.add(replace(node, operands=(x,), result_types=types))
        return [build.result(op, 0), build.result(op, 1)]

    def merged(build: Builder, x: Node) -> list[Node]:
        values, places = top(build, x)
        first = build.broadcast(first_index(build, groups, x.shape[last]), places.shape, ())
        offered = (values, build.pointwise("add", places, first))
        values, places = (collectives.all_gather(build, each, groups, last) for each in offered)
        best, picks = top(build, values)  # ties go to the lowest index, as the blocks are in order
        pairs, kept = (*picks.shape, places.shape[last]), range(last + 1)
        offer = build.broadcast(build.iota(pairs[-1], "i32"), pairs, (last + 1,))
        is_picked = build.compare("EQ", offer, build.broadcast(picks, pairs, kept))
        spread, zero = build.broadcast(places, pairs, (*range(last), last + 1)), build.scalar(0, "i32")
        picked = build.pointwise("select", is_picked, spread, build.broadcast(zero, pairs, ()))
        return [best, build.add(Node(Kind.REDUCE, (picked, zero), picks.type, (last + 1,), name="stablehlo.add"))]

    if groups.peers > 1 and (count**2 * groups.peers**2 > site.x.shape[last] or node.result_types[1].element != "i32"):
        return None  # picking the indices would take longer than the search
    at = site.at.along(last, ())
    return per_block(site.build, [(site.new(site.x), site.at)], [at, at], merged if groups.peers > 1 else top)


def _one_row(site: _Site) -> list[Node] | None:
    """Each device offers one row."""
    node, axis = site.node, site.axis
    if axis is None or node.shape[axis] != 1 or node.operands[-1].type.element not in _INDEX_TYPES:
        return None
    groups = groups_along(site.at, axis)

    def body(build: Builder, x: Node, *indices: Node) -> list[Node]:
        starts = dict(zip(node.axes, indices, strict=True))
        index, rows = _clamped(build, starts[axis], site.x.shape[axis] - 1), build.full(x.shape[axis], indices[0].type)
        shape = tuple(node.shape[other] if other in node.axes else size for other, size in enumerate(x.shape))
        offered = build.read_window(x, {**starts, axis: build.pointwise("remainder", index, rows)}, shape)
        owner = build.pointwise("divide", index, rows)
        return [build.read_window(collectives.all_gather(build, offered, groups, axis), {axis: owner}, shape)]

    operands = [(site.new(site.x), site.at), *site.scalars(*node.operands[1:])]
    return per_block(site.build, operands, [site.at.along(axis, ())], body)


def _few_rows_set(site: _Site) -> list[Node] | None:
    """Each device writes the rows that fall in its block."""
    node, axis = site.node, site.axis
    _, update, *indices = node.operands
    if axis is None or indices[0].type.element not in _INDEX_TYPES:
        return None
    groups, width = groups_along(site.at, axis), update.shape[axis]
    if width * groups.peers > site.x.shape[axis]:
        return None

    def body(build: Builder, x: Node, rows: Node, *indices: Node) -> list[Node]:
        element, columns = indices[0].type.element, []
        for along, index in zip(node.axes, indices, strict=True):
            start = _clamped(build, index, site.x.shape[along] - update.shape[along])
            if along == axis:
                start = build.pointwise("subtract", start, first_index(build, groups, x.shape[axis], element))
            column = build.broadcast(start, (width,), ())
            column = build.pointwise("add", column, build.iota(width, element)) if along == axis else column
            columns.append(build.reshape(column, (width, 1)))
        return [_with_rows(build, x, build.concatenate(columns, 1), build.move_axis(rows, axis, 0), axis, node.axes)]

    operands = [(site.new(site.x), site.at), (site.new(update), site.at.along(axis, ())), *site.scalars(*indices)]
    return per_block(site.build, operands, [site.at], body)


def _with_rows(build: Builder, x: Node, indices: Node, rows: Node, axis: int, indexed: tuple[int, ...]) -> Node:
    """A scatter, which drops the rows that lie outside the array."""
    numbers = stablehlo.ScatterDimensionNumbers.get(list(range(1, len(x.shape))), [axis], [], [], list(indexed), 1)
    scalars = [parameter(x.type.reshaped(())) for _ in range(2)]
    attributes, body = (("scatter_dimension_numbers", numbers),), Builder().finish(scalars, scalars[1:])
    operands = (x, indices, rows)
    return build.add(
        Node(Kind.OPAQUE, operands, x.type, name="stablehlo.scatter", attributes=attributes, regions=(body,))
    )


def _summed(site: _Site) -> list[Node] | None:
    """Each device adds its own updates to zeros, and the sums are scattered."""
    (axis, *others), chain, x = site.at.sharded_axes, list[Indexed](), site.node
    while (op := Indexed.of(x)) and _is_spread_sum(op, site, axis) and (x is site.node or len(site.users[x]) == 1):
        chain.insert(0, op)
        x = op.array
    following = site.users[site.node][0] if len(site.users[site.node]) == 1 else None
    is_inner = following and (op := Indexed.of(following)) and op.array is site.node and _is_spread_sum(op, site, axis)
    if site.is_exact or others or not chain or is_inner:
        return None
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


def _is_spread_sum(op: Indexed, site: _Site, axis: int) -> bool:
    """Whether it is a scatter that adds, whose updates are sharded over the devices that share the array."""
    if op.is_gather or op.combiner != "add" or op.paired or not is_wide(op.node) or not op.is_free_along(0):
        return False
    at = site.placements.get(op.indices)
    is_alike = at is not None and at.spec[op.index_axis(0)] == site.at.spec[axis] and len(at.sharded_axes) == 1
    return is_alike and op.windows.shape[0] % site.at.peers(axis) == 0


def _clamped(build: Builder, index: Node, most: int) -> Node:
    return build.pointwise("clamp", build.full(0, index.type), index, build.full(most, index.type))


def _traded(site: _Site) -> list[Node] | None:
    """An exchange makes the axis whole, and shards another."""
    node, axis, at = site.node, site.axis, site.at
    if axis is None or not at.divides(node) or (node.kind is Kind.READ_WINDOW and layers_of(node)):
        return None
    if 2 * node.type.size < site.x.type.size // (2 if site.x.kind is Kind.CONCATENATE else 1):
        return None
    groups = groups_along(at, axis)
    others = (a for a, size in enumerate(node.shape) if a not in node.axes and size % (groups.peers * at.peers(a)) == 0)
    if (other := next(others, None)) is None:
        return None
    # A traced roll is a window of the array joined to itself, which is best joined after the exchange.
    is_joined = site.x.kind is Kind.CONCATENATE and site.x.axes == (axis,) and all(map(at.divides, site.x.operands))
    parts = site.x.operands if is_joined else (site.x,)
    arrays = list(dict.fromkeys(parts))

    def body(build: Builder, *blocks: Node) -> list[Node]:
        whole = {x: build.all_to_all(block, groups, other, axis) for x, block in zip(arrays, blocks, strict=False)}
        x = build.concatenate([whole[part] for part in parts], axis)
        shape = tuple(node.shape[a] if a in node.axes else size for a, size in enumerate(x.shape))
        result = build.add(replace(node, operands=(x, *blocks[len(arrays) :]), type=node.type.reshaped(shape)))
        return [build.all_to_all(result, groups, axis, other)]

    return per_block(site.build, [*((site.new(x), at) for x in arrays), *site.scalars(*node.operands[1:])], [at], body)


def _two_stages(site: _Site) -> list[Node] | None:
    """A short transform across the devices, and then a long one on each."""
    node, at = site.node, site.at
    if site.is_exact or len(node.shape) != 1 or node.type != site.x.type or not is_wide(node):
        return None
    groups, length, kind = groups_along(at, 0), node.shape[0], node.transform.type
    peers, element = groups.peers, node.type.real_element
    if length % peers**2 or length >= 1 << 31:
        return None

    def body(build: Builder, x: Node) -> list[Node]:
        shape = (peers, length // peers**2)
        exchanged = partial(_exchanged, build, groups, shape)
        across = build.fft_along(exchanged(x), (0,), Transform(kind, (peers,)))
        row, column = (build.broadcast(build.iota(size, "i32"), shape, (axis,)) for axis, size in enumerate(shape))
        column = build.pointwise("add", column, build.broadcast(first_index(build, groups, shape[1]), shape, ()))
        turns = build.pointwise("convert", build.pointwise("multiply", row, column), element=element)
        angle = build.pointwise("multiply", turns, build.full((2 if kind == "IFFT" else -2) * pi / length, turns.type))
        roots = (build.pointwise(part, angle) for part in ("cosine", "sine"))
        turned = build.pointwise("multiply", across, build.pointwise("complex", *roots, element=node.type.element))
        strided = build.fft(build.reshape(exchanged(turned), x.shape), Transform(kind, x.shape))
        return [build.reshape(build.transpose(exchanged(strided), (1, 0)), x.shape)]

    return per_block(site.build, [(site.new(site.x), at)], [at], body)


def _exchanged(build: Builder, groups: Groups, shape: tuple[int, int], x: Node) -> Node:
    return build.exchange(build.reshape(x, shape), groups)


_RULES: dict[str, tuple[_Rule, ...]] = {
    "stablehlo.reduce_window": (_scanned,),
    "chlo.top_k": (_best_of_each,),
    Kind.READ_WINDOW: (_one_row, _traded),
    Kind.WRITE_WINDOW: (_few_rows_set,),
    "stablehlo.scatter": (_summed,),
    Kind.FFT: (_two_stages,),
}
"""For each op, the ways to keep it local, best first."""
