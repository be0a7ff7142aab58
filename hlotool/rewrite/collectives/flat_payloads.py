"""Flattens what each exchange sends to [peers, rest], which leaves the GPU compiler no other layout to pick."""

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild
from hlotool.rewrite.common import Context, helper, of_kind


@helper("flatten payloads", needs=[Kind.EXCHANGE], suits="picks_payload_layouts", adds_views=True)
def flatten_payloads(graph: Graph, context: Context) -> Graph:
    """Leaves XLA no layout to pick for what an exchange sends."""
    return rebuild(graph, _flatten, (node for node in of_kind(graph, Kind.EXCHANGE) if len(node.shape) > 2))


def _flatten(build: Builder, node: Node, new: New) -> Node:
    flat = build.reshape(new(node.operands[0]), (node.groups.peers, -1))
    return build.reshape(build.exchange(flat, node.groups), node.shape)
