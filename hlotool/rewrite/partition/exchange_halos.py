"""Sends each device only the rows beyond its block that a stencil reads."""

from collections import defaultdict

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, constants, rebuild
from hlotool.rewrite.common import Context, chain_before, rewrite
from hlotool.rewrite.indexing import known_indices
from hlotool.rewrite.indexing.folding import folded
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.selection import KINDS, layers_of
from hlotool.rewrite.partition.framing import Framer, Unframed
from hlotool.rewrite.partition.per_block import per_block, rows_of_peer
from hlotool.rewrite.partition.placement import Placement, Placements, global_nodes, in_global_blocks, in_placed_blocks

Shift = tuple[tuple[int, int], ...]  # axes, each with the index that comes first, from -n/2 to n/2

_LOCAL_HALO = 1 / 8  # of an axis that is not sharded. A longer shift stays a roll


@rewrite("halo exchange", exact=True, whole=True, suits="smallest_respelled_bytes")
def exchange_halos(graph: Graph, context: Context) -> Graph:
    """Sends only the rows that a pad, slice or stencil of a sharded array needs."""
    if not any(node.kind in KINDS or Indexed.of(node) for node in global_nodes(graph)):
        return graph
    before = len(context.log.fired)
    plain = in_global_blocks(graph, with_windows)
    framed = in_placed_blocks(plain, context, lambda block, placements: _framed(block, placements, context))
    if len(context.log.fired) == before:
        return graph
    return in_placed_blocks(framed, context, _with_halos)


def with_windows(graph: Graph) -> Graph:
    """Spells windows at known places as slices and updates."""
    block = folded(graph)
    return rebuild(block, _as_window, (node for node in block.nodes if node.kind is Kind.OPAQUE))


def _as_window(build: Builder, node: Node, new: New) -> Node | None:
    if (op := Indexed.of(node)) is None or op.batch_axes or op.paired:
        return None
    if op.is_gather:
        return known_indices.respelled(build, op, new)
    if not op.combiner or (place := constants.evaluate(op.indices)) is None:
        return None
    starts, shape = dict(zip(op.indexed, place.ravel().tolist(), strict=True)), op.window_shape
    if not all(0 <= start <= op.array.shape[axis] - shape[axis] for axis, start in starts.items()):
        return None
    windows = {axis: (starts.get(axis, 0), starts.get(axis, 0) + size, 1) for axis, size in enumerate(shape)}
    update = build.pointwise(op.combiner, build.slice(new(op.array), windows), build.reshape(new(op.windows), shape))
    return build.write_window(new(op.array), update, {axis: build.scalar(x[0], "i64") for axis, x in windows.items()})


def _framed(graph: Graph, placements: Placements, context: Context) -> Graph:
    """A root has the shape of a sharded array that it is made from, but is made by way of other shapes."""
    moved: dict[Node, set[int]] = defaultdict(set)  # the axes whose length has changed on the way to a value
    sources: dict[Node, dict[tuple[int, ...], Placement]] = defaultdict(dict)  # by shape
    is_large = context.target.is_worth_respelling
    roots, framers = set(), dict[tuple[int, ...], Framer]()
    for node in (*graph.parameters, *graph.nodes):
        if node.kind in KINDS or node.kind is Kind.POINTWISE:
            for x in node.operands:
                sources[node] |= sources[x]
                moved[node] |= moved[x] | set(node.axes)
        if (at := sources[node].get(node.shape)) is not None:
            if layers_of(node) and node.kind is not Kind.ROLL and not moved[node].isdisjoint(at.sharded_axes):
                roots.add(node)
            sources[node], moved[node] = {node.shape: at}, set()
        elif (at := placements.get(node)) and at.sharded_axes and at.divides(node) and is_large(node.type.bytes):
            sources[node] = {**sources[node], node.shape: at}

    def frame(build: Builder, node: Node, new: New) -> Node | None:
        framer = framers.setdefault(node.shape, Framer(build, node.shape))
        try:
            made = framer.framed(build.keep(node, tuple(map(new, node.operands))))
        except Unframed:
            context.decline("it is not made of short shifts of arrays of its own shape", node)
            return None
        context.fire("rows of a sharded axis are shifted in place, not resharded", node)
        return made

    return rebuild(graph, frame, roots)


def _with_halos(graph: Graph, placements: Placements) -> Graph:
    """One manual computation gives all the shifts of an array."""
    users, spans = graph.users(), Spans(graph)
    stencils, stencil_of = defaultdict[tuple[Node, int], dict[Node, Shift]](dict), {}
    for node in graph.nodes:
        if node.kind is Kind.ROLL and not all(user and user.kind is Kind.ROLL for user in users[node]):
            source, rolls = chain_before(node, lambda op: op.kind is Kind.ROLL)
            if (at := placements.get(source)) and at.sharded_axes and at.divides(source):
                stencil_of[node] = source, spans.index(node)
                stencils[stencil_of[node]][node] = _total(rolls)
    made: dict[Node, Node] = {}

    def shift(build: Builder, node: Node, new: New) -> Node:
        if node not in made:
            (source, _), shifts = stencil_of[node], stencils[stencil_of[node]]
            at = placements[source]

            def body(build: Builder, block: Node) -> list[Node]:
                return [_shifted(build, block, at, each, list(shifts.values())) for each in shifts.values()]

            made.update(zip(shifts, per_block(build, [(new(source), at)], [at] * len(shifts), body), strict=True))
        return made[node]

    return rebuild(graph, shift, stencil_of)


def _total(rolls: list[Node]) -> Shift:
    firsts = defaultdict[int, int](int)
    for roll in rolls:
        firsts[roll.axes[0]] += roll.index
    lengths = rolls[0].shape
    wrapped = ((axis, first % lengths[axis]) for axis, first in sorted(firsts.items()))
    return tuple((axis, min(first, first - lengths[axis], key=abs)) for axis, first in wrapped if first)


def _shifted(build: Builder, x: Node, at: Placement, shift: Shift, stencil: list[Shift]) -> Node:
    """Shifts along the same axes read the same widened block, which the builder makes once."""
    windows, far = {}, []
    for axis, first in sorted(shift, key=lambda pair: not at.spec[pair[0]]):
        length = x.shape[axis]
        reach = length if at.spec[axis] else _LOCAL_HALO * length
        if abs(first) > reach:
            far.append((axis, first))
            continue
        near = [0, *(each for other in stencil for along, each in other if along == axis and abs(each) <= reach)]
        low, high = min(near), max(near)
        parts = [
            rows_of_peer(build, x, at, axis, range(low, 0)),
            x,
            rows_of_peer(build, x, at, axis, range(length, length + high)),
        ]
        x = build.concatenate([part for part in parts if part], axis)
        windows[axis] = (first - low, first - low + length, 1)
    x = build.slice(x, windows)
    for axis, first in far:
        length = x.shape[axis]
        cut = -(-first // length) * length
        parts = [
            rows_of_peer(build, x, at, axis, range(first, cut)),
            rows_of_peer(build, x, at, axis, range(cut, first + length)),
        ]
        x = build.concatenate([part for part in parts if part], axis)
    return x
