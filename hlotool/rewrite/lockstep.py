"""Finds the blocks that all devices run together. Elsewhere, a collective over all of them could wait for ever."""

from collections.abc import Callable

from hlotool.ir.graph import Graph, Kind, Node, with_regions
from hlotool.rewrite.loops import count_of


def in_every_block_with_lockstep(graph: Graph, rewrite: Callable[[Graph, bool], Graph], in_step: bool = True) -> Graph:
    """Like `in_every_block`, and tells the pass whether no device can skip the block while another runs it."""
    has_exchange = any(node.kind is Kind.EXCHANGE for node in graph.nodes)
    in_step = in_step or (has_exchange and _exchanges_join_all_devices(graph))
    changed = {}
    for node in graph.nodes:
        regions = tuple(
            in_every_block_with_lockstep(region, rewrite, in_step and _is_uniform(node)) for region in node.regions
        )
        if regions != node.regions:
            changed[node] = regions
    return rewrite(with_regions(graph, changed), in_step)


def _is_uniform(op: Node) -> bool:
    if op.kind is Kind.WHILE:
        return count_of(op) is not None
    return op.unpartitioned or op.detail == "sdy.manual_computation"


def _exchanges_join_all_devices(graph: Graph) -> bool:
    rows = {row for node in graph.nodes if node.kind is Kind.EXCHANGE for row in node.detail.rows}
    joined = set(min(rows))
    while met := {row for row in rows if not joined.isdisjoint(row)}:
        joined.update(*met)
        rows -= met
    return not rows
