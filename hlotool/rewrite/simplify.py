"""Repeats the rewrites that remove work until none applies. One often uncovers the next."""

from collections.abc import Callable

from hlotool.ir.graph import Graph, in_every_block
from hlotool.rewrite.compose_exchanges import compose_exchanges
from hlotool.rewrite.keep_padding import keep_padding
from hlotool.rewrite.linearity import ANCHORS, merge_linear_terms
from hlotool.rewrite.log import Log
from hlotool.rewrite.move_exchanges import move_exchanges
from hlotool.rewrite.scaling import drop_added_zeros, join_scalings
from hlotool.rewrite.siblings import share_stages
from hlotool.rewrite.split_axes import split_at_exchanged_axes
from hlotool.rewrite.views import collapse_views

Pass = Callable[[Graph, Log], Graph]

EXACT: tuple[Pass, ...] = (move_exchanges, keep_padding, compose_exchanges)
REORDERING: tuple[Pass, ...] = (merge_linear_terms, share_stages)

_MOST_ROUNDS = 100


def simplify(graph: Graph, log: Log, exact: bool) -> Graph:
    return in_every_block(join_scalings(graph), lambda block: _simplify_block(block, log, exact))


def _simplify_block(graph: Graph, log: Log, exact: bool) -> Graph:
    passes = EXACT if exact else EXACT + REORDERING
    graph = graph if exact else drop_added_zeros(graph)
    for _ in range(_MOST_ROUNDS):
        if not any(node.kind in ANCHORS for node in graph.nodes):
            break
        before = graph = split_at_exchanged_axes(graph, reorder_sums=not exact)
        # After any change the earlier passes go first again: what they remove, later ones need not share.
        for rewrite in passes:
            if (graph := rewrite(graph, log)) is not before:
                break
        else:
            break
        graph = collapse_views(graph)
    return graph
