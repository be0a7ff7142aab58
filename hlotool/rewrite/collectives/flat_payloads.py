"""Flattens what each exchange sends to [peers, rest], which leaves the GPU compiler no other layout to pick."""

from collections.abc import Callable

from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.graph import Kind, Node
from hlotool.rewrite.common.pass_type import helper


def _flatten(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
    if node.kind is not Kind.EXCHANGE or len(node.shape) <= 2:
        return None
    peers = node.shape[0]
    flat = build.reshape(new(node.operands[0]), (peers, node.type.size // peers))
    return build.reshape(build.exchange(flat, node.groups), node.shape)


PASS = helper(
    "flatten payloads",
    "Leaves XLA no layout to pick for what an exchange sends",
    lambda graph, context: rebuild(graph, _flatten),
    needs=(Kind.EXCHANGE,),
    suits=lambda target: target.picks_payload_layouts,
    adds_views=True,
)
