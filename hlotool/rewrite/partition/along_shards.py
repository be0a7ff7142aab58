"""Runs an op that acts along a sharded axis with no gather: it combines results, or trades the axis for another."""

from dataclasses import replace

from hlotool.ir import Builder, Effect, Graph, Kind, New, Node, collectives, names, query, rebuild
from hlotool.rewrite.common import Context, is_wide, rewrite
from hlotool.rewrite.partition import scatters, transforms, windows
from hlotool.rewrite.partition.per_block import first_index, groups_along, per_block
from hlotool.rewrite.partition.placement import Placements, global_nodes, in_placed_blocks
from hlotool.rewrite.partition.site import Rule, Site


@rewrite("local ops", exact=True, whole=True, suits="smallest_respelled_bytes")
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
                if results := rule(Site(build, node, new, at, placements, users, context)):
                    context.fire(f"{_key(node).rpartition('.')[2]}: {(rule.__doc__ or '').rstrip('.').lower()}", node)
                    several[node] = results
                    return None if node.result_types else results[0]
            return None

        return rebuild(block, localize)

    return in_placed_blocks(graph, context, in_block) if any(map(is_candidate, global_nodes(graph))) else graph


def _key(node: Node) -> str:
    is_plain = node.kind is not Kind.OPAQUE or not (
        node.effect > Effect.NONE or any("." in key for key, _ in node.attributes)
    )
    return (node.name or node.kind) if is_plain else ""


def _scanned(site: Site) -> list[Node] | None:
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


def _best_of_each(site: Site) -> list[Node] | None:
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


_RULES: dict[str, tuple[Rule, ...]] = {
    "stablehlo.reduce_window": (_scanned,),
    "chlo.top_k": (_best_of_each,),
    Kind.SLICE: (transforms.overlapped,),
    Kind.READ_WINDOW: (transforms.overlapped, windows.one_row, windows.traded),
    Kind.WRITE_WINDOW: (windows.few_rows_set,),
    "stablehlo.scatter": (scatters.summed, scatters.recomputed),
    Kind.FFT: (transforms.two_stages,),
}
"""For each op, the ways to keep it local, best first."""
