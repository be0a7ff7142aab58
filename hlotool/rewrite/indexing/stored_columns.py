"""Keeps XLA from fusing the columns that `short axes` made into a loop over a short axis again.

Fused into a concatenation along such an axis, their gathers and all their arithmetic run one element at a time.
"""

from math import prod

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild, walks
from hlotool.rewrite.common import Context, helper
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.short_axes import split_short_axes

_FEW_OPS = 32  # lose less than a pass over memory


@helper("store columns", suits="longest_short_axis", exact=False)
def store_columns(graph: Graph, context: Context) -> Graph:
    """Stores long computations before they are stacked along a short axis."""
    if split_short_axes.name not in context.earlier:
        return graph
    users, longest = graph.users(), context.target.longest_short_axis or 0

    def may_be_stacked(user: Node | None) -> bool:
        """XLA inlines a loop of one trip, so a block's results may be."""
        if user is None:
            return True
        return user.kind in (Kind.CONCATENATE, Kind.PAD) and prod(user.shape[min(user.axes) :]) <= longest

    def is_long(column: Node) -> bool:
        ops = walks.reachable(column, lambda op: op.operands if op.is_view or op.kind is Kind.POINTWISE else ())
        return sum(op.kind is Kind.POINTWISE for op in ops) > _FEW_OPS and any(map(Indexed.of, ops))

    def store(build: Builder, node: Node, new: New) -> Node:
        return build.barrier(build.keep(node, tuple(map(new, node.operands))))

    large = (node for node in graph.nodes if context.target.is_worth_respelling(longest * node.type.bytes))
    fused = [node for node in large if node.is_view or node.kind is Kind.POINTWISE]
    stacked = {node for node in fused if any(map(may_be_stacked, users[node])) and is_long(node)}
    return rebuild(graph, store, stacked | _repeated(graph, fused, stacked))


def _repeated(graph: Graph, fused: list[Node], stored: set[Node]) -> set[Node]:
    """Values that XLA would compute again in many gathers. It fuses their indices into each."""
    users, gathers = graph.users(), dict[Node, frozenset[Node]]()
    for node in reversed(fused):
        own = (user for user in users[node] if user and Indexed.of(user))
        gathers[node] = frozenset(own).union(*(gathers.get(user, ()) for user in users[node] if user))
    found, ops = set[Node](), dict[Node, frozenset[Node]]()
    for node in fused:
        itself = [node] * (node.kind is Kind.POINTWISE)
        ops[node] = frozenset(itself).union(
            *(ops.get(x, ()) for x in node.operands if x not in found and x not in stored)
        )
        parts = all(gathers.get(user, frozenset()) != gathers[node] for user in users[node] if user)
        if parts and len(ops[node]) > _FEW_OPS // 2 and len(ops[node]) * (len(gathers[node]) - 1) > 2 * _FEW_OPS:
            found.add(node)
    return found
