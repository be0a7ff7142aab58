"""Sends small, independent exchanges among the same devices as one, to pay the latency once."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial

from hlotool.ir import Builder, Graph, Kind, Node, Spans
from hlotool.rewrite.common import Context, described, of_kind, rewrite
from hlotool.rewrite.common.replacements import Replacement, replace_together
from hlotool.settings import LEAVE


@rewrite("merge exchanges", ["merge"], exact=True, needs=[Kind.EXCHANGE], suits="merged_bytes", adds_views=True)
def merge_exchanges(graph: Graph, context: Context) -> Graph:
    """Sends small, independent exchanges as one."""
    largest_bytes = context.target.merged_bytes
    spans, stage = Spans(graph), graph.stages(Kind.EXCHANGE)
    families: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in of_kind(graph, Kind.EXCHANGE):
        is_small = node.type.bytes <= largest_bytes
        families[spans.index(node), stage[node], node.groups, node.type.element, is_small].append(node)
    replacements = []
    for first, *others in families.values():
        default = "merge" if first.type.bytes <= largest_bytes else LEAVE
        what = f"{described(first)} and {len(others)} beside it"
        if others and context.choose(what, first, ["merge"], default) != LEAVE:
            siblings = (first, *others)
            needs = tuple(node.operands[0] for node in siblings)
            replacements.append(Replacement(needs, siblings, siblings[-1], partial(_merged, siblings, context)))
    return replace_together(graph, replacements)


def _merged(siblings: tuple[Node, ...], context: Context, build: Builder, new: dict[Node, Node]) -> list[Node]:
    """Concatenates, because export loses the axes of an all_to_all with several operands."""
    context.fire(f"{len(siblings)} exchanges sent as one", siblings[0])
    groups = siblings[0].groups
    rows = [build.reshape(new[node.operands[0]], (groups.peers, -1)) for node in siblings]
    received = build.exchange(build.concatenate(rows, 1), groups)
    parts, start = [], 0
    for node, row in zip(siblings, rows, strict=True):
        parts.append(build.reshape(build.slice(received, {1: (start, start + row.shape[1], 1)}), node.shape))
        start += row.shape[1]
    return parts
