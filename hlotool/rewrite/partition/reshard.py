"""Moves several mesh axes of an array by one exchange each, where XLA would replicate the array and slice it."""

from collections.abc import Iterator
from itertools import pairwise, permutations

from hlotool.ir import Builder, Graph, Groups, Kind, New, Node, rebuild
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.partition.per_block import per_block
from hlotool.rewrite.partition.placement import Placement, Placements, in_placed_blocks

_MOST_MOVES = 4


@rewrite("reshard", exact=True, whole=True, suits="smallest_respelled_bytes")
def reshard_by_exchanges(graph: Graph, context: Context) -> Graph:
    """Changes an array's sharding by exchanges, where XLA would replicate it."""

    def in_block(block: Graph, placements: Placements) -> Graph:
        moved: dict[tuple[Node, object], Node] = {}

        def reshard(build: Builder, node: Node, new: New) -> Node | None:
            goal, operands = placements[node], list(map(new, node.operands))
            for port, x in enumerate(node.operands):
                if (
                    x in placements
                    and x.kind is not Kind.BROADCAST
                    and len(route := _route(x, placements[x], goal)) > 2
                ):
                    if (x, goal.spec) not in moved:
                        context.fire(f"{len(route) - 1} exchanges in place of a gather", node)
                        moved[x, goal.spec] = exchanged(build, new(x), route)
                    operands[port] = moved[x, goal.spec]
            return None if operands == list(map(new, node.operands)) else build.copy(node, operands)

        alike = (x for x in block.nodes if x.kind is Kind.POINTWISE or x.name == "sdy.sharding_constraint")
        large = (x for x in alike if x in placements and context.target.is_worth_respelling(x.type.bytes))
        return rebuild(block, reshard, large)

    return in_placed_blocks(graph, context, in_block)


def _route(x: Node, start: Placement, goal: Placement) -> list[Placement]:
    """The shortest, from end to end. Empty if there is none."""
    if start.mesh.name != goal.mesh.name or sorted(sum(start.spec, ())) != sorted(sum(goal.spec, ())):
        return []
    routes, seen = [[start]] if start.divides(x) else [], {start.spec}
    for route in routes:
        if route[-1].spec == goal.spec:
            return route
        for following in _moves(route[-1]) if len(route) <= _MOST_MOVES else ():
            if following.spec not in seen and following.divides(x):
                seen.add(following.spec)
                routes.append([*route, following])
    return []


def _moves(at: Placement) -> Iterator[Placement]:
    """An exchange takes the last mesh axes of one array axis, and puts them last on another."""
    for source, destination in permutations(range(len(at.spec)), 2):
        for kept in range(len(at.spec[source])):
            grown = at.spec[destination] + at.spec[source][kept:]
            yield at.along(source, at.spec[source][:kept]).along(destination, grown)


def exchanged(build: Builder, x: Node, route: list[Placement]) -> Node:
    def body(build: Builder, block: Node) -> list[Node]:
        for before, after in pairwise(route):
            growth = [len(new) - len(old) for old, new in zip(before.spec, after.spec, strict=True)]
            join, split = growth.index(min(growth)), growth.index(max(growth))
            groups = Groups(before.mesh.groups(before.spec[join][growth[join] :]), across_partitions=True)
            block = build.all_to_all(block, groups, split, join)
        return [block]

    return per_block(build, [(x, route[0])], [route[-1]], body)[0]
