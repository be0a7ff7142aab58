"""Sends small, independent exchanges among the same devices as one, to pay the latency once."""

from functools import partial

from hlotool.ir.builder import Builder
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.rewrite.log import Log
from hlotool.rewrite.together import replace_together

NAME = "merge exchanges"


def merge_exchanges(graph: Graph, log: Log, largest_bytes: int) -> Graph:
    return in_every_block(graph, lambda block: _merge_in_block(block, log, largest_bytes))


def _merge_in_block(graph: Graph, log: Log, largest_bytes: int) -> Graph:
    pending = [
        node for node in graph.nodes if node.kind is Kind.EXCHANGE and node.type.bytes <= largest_bytes
    ]
    while len(pending) > 1:
        siblings = _siblings(graph, pending)
        pending = [node for node in pending if node not in siblings]
        if len(siblings) > 1:
            log.fire(NAME, f"{len(siblings)} exchanges sent as one", siblings[0])
            graph, new = replace_together(graph, siblings[-1], siblings, partial(_merged, siblings))
            kept = {new[node] for node in pending}
            pending = [node for node in graph.nodes if node in kept]
    return graph


def _siblings(graph: Graph, pending: list[Node]) -> list[Node]:
    first, spans = pending[0], Spans(graph)
    alike = {
        node
        for node in pending
        if (node.detail, node.type.element) == (first.detail, first.type.element)
        and spans.together(node, first)
    }
    siblings, dependent = [], set()
    for node in graph.nodes:
        if not dependent.isdisjoint(node.operands):
            dependent.add(node)
        elif node in alike:
            siblings.append(node)
            dependent.add(node)
    return siblings


def _merged(siblings: list[Node], build: Builder, new: dict[Node, Node]) -> list[Node]:
    """Concatenates, because export loses the axes of an all_to_all with several operands."""
    groups = siblings[0].detail
    rows = [build.reshape(new[node.operands[0]], (groups.peers, -1)) for node in siblings]
    received = build.exchange(build.concatenate(rows, 1), groups)
    parts, start = [], 0
    for node, row in zip(siblings, rows, strict=True):
        parts.append(build.reshape(build.slice(received, {1: (start, start + row.shape[1], 1)}), node.shape))
        start += row.shape[1]
    return parts
