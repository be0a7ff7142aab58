"""Runs each collective as early as its operands allow, so that it does not cut a chain of pure ops in two."""

from dataclasses import replace

from hlotool.ir import Graph, Node, effects
from hlotool.rewrite.common import Context, helper


@helper("schedule collectives")
def hoist_collectives(graph: Graph, context: Context) -> Graph:
    """Runs each collective early, so that it splits no chain of other ops."""
    # All fences keep their sequence.
    scheduled: list[Node] = []
    waiting: dict[Node, int] = {}
    for position, node in enumerate(graph.nodes):
        if not effects.is_fence(node):
            waiting[node] = position
            continue
        due = _needed_by(node, waiting) if effects.lets_pure_ops_pass(node) else list(waiting)
        scheduled += [*due, node]
        for earlier in due:
            del waiting[earlier]
    nodes = (*scheduled, *waiting)
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def _needed_by(fence: Node, waiting: dict[Node, int]) -> list[Node]:
    needed: set[Node] = set()
    pending = [fence]
    while pending:
        fresh = {operand for operand in pending.pop().operands if operand in waiting} - needed
        needed |= fresh
        pending += fresh
    return sorted(needed, key=waiting.__getitem__)
