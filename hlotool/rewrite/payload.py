"""Flattens what each exchange sends to [peers, rest], which leaves the GPU compiler no other layout to pick."""

from collections.abc import Callable

from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.rewrite.views import collapse_views


def flatten_payloads(graph: Graph) -> Graph:
    return collapse_views(in_every_block(graph, lambda block: rebuild(block, _flatten)))


def _flatten(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
    if node.kind is not Kind.EXCHANGE or len(node.shape) <= 2:
        return None
    peers = node.shape[0]
    flat = build.reshape(new(node.operands[0]), (peers, node.type.size // peers))
    return build.reshape(build.exchange(flat, node.detail), node.shape)
