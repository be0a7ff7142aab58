"""Walks over a graph that several analyses share."""

from collections.abc import Callable, Iterable

from hlotool.ir.graph import Graph, Node, with_regions

Through = Callable[[Node], object]  # whether a walk goes on through an op


def dependents(nodes: Iterable[Node], sources: Iterable[Node], through: Through = lambda node: True) -> set[Node]:
    """The sources, and each op that has any operand in the set. `nodes` are in program order."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.operands) and through(node):
            found.add(node)
    return found


def computed_from(nodes: Iterable[Node], sources: Iterable[Node], through: Through) -> set[Node]:
    """The sources, and each op that has all its operands in the set. `nodes` are in program order."""
    found = set(sources)
    for node in nodes:
        if found.issuperset(node.operands) and through(node):
            found.add(node)
    return found


def reachable(start: Node, neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found, pending = {start}, [start]
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def map_regions(graph: Graph, rewrite: Callable[[Node, Graph], Graph]) -> Graph:
    """Rewrites each region of the block's own ops. Returns `graph` itself if none changes."""
    regions = {node: tuple(rewrite(node, region) for region in node.regions) for node in graph.nodes}
    return with_regions(graph, {node: new for node, new in regions.items() if new != node.regions})
