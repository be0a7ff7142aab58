"""Sends small, independent exchanges among the same devices as one, to pay the latency once."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial

from hlotool.ir.builder import Builder
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.rewrite.log import LEAVE, Log, described
from hlotool.rewrite.together import Replacement, replace_together

NAME = "merge exchanges"


def merge_exchanges(graph: Graph, log: Log, largest_bytes: int) -> Graph:
    return in_every_block(graph, lambda block: _merge_in_block(block, log, largest_bytes))


def _merge_in_block(graph: Graph, log: Log, largest_bytes: int) -> Graph:
    if sum(node.kind is Kind.EXCHANGE for node in graph.nodes) < 2:
        return graph
    spans, stage = Spans(graph), graph.stages(Kind.EXCHANGE)
    families: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.kind is Kind.EXCHANGE:
            is_small = node.type.bytes <= largest_bytes
            families[spans.index(node), stage[node], node.detail, node.type.element, is_small].append(node)
    replacements = []
    for first, *others in families.values():
        default = "merge" if first.type.bytes <= largest_bytes else LEAVE
        what = f"{described(first)} and {len(others)} beside it"
        if others and log.choose(NAME, what, first, ["merge"], default) != LEAVE:
            siblings = (first, *others)
            needs = tuple(node.operands[0] for node in siblings)
            replacements.append(Replacement(needs, siblings, siblings[-1], partial(_merged, siblings, log)))
    return replace_together(graph, replacements)


def _merged(siblings: tuple[Node, ...], log: Log, build: Builder, new: dict[Node, Node]) -> list[Node]:
    """Concatenates, because export loses the axes of an all_to_all with several operands."""
    log.fire(NAME, f"{len(siblings)} exchanges sent as one", siblings[0])
    groups = siblings[0].detail
    rows = [build.reshape(new[node.operands[0]], (groups.peers, -1)) for node in siblings]
    received = build.exchange(build.concatenate(rows, 1), groups)
    parts, start = [], 0
    for node, row in zip(siblings, rows, strict=True):
        parts.append(build.reshape(build.slice(received, {1: (start, start + row.shape[1], 1)}), node.shape))
        start += row.shape[1]
    return parts
