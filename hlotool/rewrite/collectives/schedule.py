"""Runs each collective as early as its operands allow, so that it does not cut a chain of pure ops in two."""

from dataclasses import replace

from hlotool.ir import Graph, Node, effects, walks
from hlotool.rewrite.common import Context, helper


@helper("schedule collectives")
def hoist_collectives(graph: Graph, context: Context) -> Graph:
    """Runs each collective early, so that it splits no chain of other ops."""
    # Fences stay in order. Other ops wait until a fence needs them, or may not be passed.
    scheduled: list[Node] = []
    waiting: dict[Node, int] = {}
    for position, node in enumerate(graph.nodes):
        if not effects.is_fence(node):
            waiting[node] = position
            continue
        needed = walks.reachable(node, lambda op: (operand for operand in op.operands if operand in waiting)) - {node}
        due = sorted(needed if effects.lets_pure_ops_pass(node) else waiting, key=waiting.__getitem__)
        scheduled += [*due, node]
        for earlier in due:
            del waiting[earlier]
    nodes = (*scheduled, *waiting)
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)
