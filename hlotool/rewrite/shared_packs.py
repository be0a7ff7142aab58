"""Lets all peers of a CPU exchange share one pack kernel.

XLA splits the exchange into a slice for each peer and compiles each slice as its own kernel, so compile time grows
with the devices. Dynamic slices that differ only in an index operand are compiled once. A barrier keeps XLA from
folding each index back into its kernel.
"""

from collections.abc import Callable

from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.graph import Graph, Kind, Node, in_every_block

FEWEST_PEERS = 8


def share_pack_kernels(graph: Graph) -> Graph:
    return in_every_block(graph, lambda block: rebuild(block, _pack_by_index))


def _pack_by_index(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
    if node.kind is not Kind.EXCHANGE or node.detail.peers < FEWEST_PEERS:
        return None
    indices = [build.barrier(build.scalar(peer, "i32")) for peer in range(node.detail.peers)]
    parts = [build.read_window(new(node.operands[0]), {0: index}, (1, *node.shape[1:])) for index in indices]
    return build.exchange(build.concatenate(parts, 0), node.detail)
