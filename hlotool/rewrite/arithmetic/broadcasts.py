"""Computes a function of broadcast arrays on the small arrays, as for one of a mesh grid's coordinates.

XLA's CPU kernels would evaluate it for each element of the result. They also fuse a small producer back into its
broadcast, so `store before broadcast` keeps it out.
"""

from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild, walks
from hlotool.rewrite.common import Context, helper, rewrite
from hlotool.rewrite.common.ops import is_transcendental

_FEWEST_REPEATS = 8


@rewrite("before broadcast", exact=True, suits="recomputes_broadcasts")
def compute_before_broadcasts(graph: Graph, context: Context) -> Graph:
    """Computes costly functions of a broadcast array once for each of its own elements."""
    varying: dict[Node, tuple[int, ...]] = {}  # the axes along which each value may vary
    for node in graph.nodes:
        if node.kind is Kind.BROADCAST and context.target.is_worth_respelling(node.type.bytes):
            varying[node] = node.axes
        elif node.kind is Kind.POINTWISE and all(operand in varying for operand in node.operands):
            axes = tuple(sorted({axis for operand in node.operands for axis in varying[operand]}))
            if _FEWEST_REPEATS * node.type.reshaped(_sizes(node, axes)).size <= node.type.size:
                varying[node] = axes
    repeated = [node for node in varying if node.kind is Kind.POINTWISE]
    costly = walks.dependents(repeated, (node for node in repeated if varying[node] and is_transcendental(node)))
    needed = {op for node in costly for op in walks.reachable(node, lambda x: x.operands * (x.kind is Kind.POINTWISE))}
    small: dict[Node, Node] = {}

    def shrink(build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is Kind.BROADCAST:
            small[node] = new(node.operands[0])
            return None
        axes, shape = varying[node], _sizes(node, varying[node])
        operands = (build.broadcast(small[x], shape, [axes.index(axis) for axis in varying[x]]) for x in node.operands)
        small[node] = build.add(replace(node, operands=tuple(operands), type=node.type.reshaped(shape)))
        if axes and is_transcendental(node):
            context.fire(f"{node.type.size // small[node].type.size} times fewer evaluations", node)
        return build.broadcast(small[node], node.shape, axes)

    return rebuild(graph, shrink, needed) if needed else graph


@helper("store before broadcast", suits="recomputes_broadcasts")
def store_before_broadcasts(graph: Graph, context: Context) -> Graph:
    """Keeps XLA from fusing a costly function back into its broadcast."""
    if compute_before_broadcasts.name not in context.earlier:
        return graph
    fused = [node for node in graph.nodes if node.is_view or node.kind is Kind.POINTWISE]
    costly = walks.dependents(fused, filter(is_transcendental, fused))

    def store(build: Builder, node: Node, new: New) -> Node:
        return build.copy(node, [build.barrier(new(node.operands[0]))])

    large = (x for x in graph.nodes if x.kind is Kind.BROADCAST and context.target.is_worth_respelling(x.type.bytes))
    return rebuild(graph, store, (node for node in large if node.axes and node.operands[0] in costly))


def _sizes(node: Node, axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(node.shape[axis] for axis in axes)
