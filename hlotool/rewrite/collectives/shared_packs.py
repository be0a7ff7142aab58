"""Lets all peers of a CPU exchange share one pack kernel.

XLA splits the exchange into a slice for each peer and compiles each slice as its own kernel, so compile time grows
with the devices. Dynamic slices that differ only in an index operand are compiled once. A barrier keeps XLA from
folding each index back into its kernel.
"""

from functools import partial

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild
from hlotool.rewrite.common import Context, helper


@helper("share pack kernels", needs=[Kind.EXCHANGE], suits="shared_pack_peers")
def share_pack_kernels(graph: Graph, context: Context) -> Graph:
    """Compiles one kernel, not one for each peer, to pack an exchange."""
    return rebuild(graph, partial(_pack_by_index, fewest_peers=context.target.shared_pack_peers or 0))


def _pack_by_index(build: Builder, node: Node, new: New, fewest_peers: int) -> Node | None:
    if node.kind is not Kind.EXCHANGE or node.groups.peers < fewest_peers:
        return None
    payload = node.operands[0]
    if payload.kind is Kind.CONCATENATE and all(part.kind is Kind.RESULT for part in payload.operands):
        return None  # a generated kernel has packed it
    indices = [build.barrier(build.scalar(peer, "i32")) for peer in range(node.groups.peers)]
    parts = [build.read_window(new(node.operands[0]), {0: index}, (1, *node.shape[1:])) for index in indices]
    return build.exchange(build.concatenate(parts, 0), node.groups)
