"""Repeats the rewrites that remove work until none applies. One often uncovers the next."""

from collections.abc import Callable

from hlotool.ir.graph import Graph, Kind, in_every_block
from hlotool.rewrite.cancel_ffts import cancel_ffts
from hlotool.rewrite.compose_exchanges import compose_exchanges
from hlotool.rewrite.fft_axes import merge_ffts, merge_uncovered_ffts, split_ffts
from hlotool.rewrite.hoist import hoist_invariants
from hlotool.rewrite.keep_padding import keep_padding
from hlotool.rewrite.linearity import merge_linear_terms
from hlotool.rewrite.log import Log
from hlotool.rewrite.move_exchanges import move_exchanges
from hlotool.rewrite.ops import ANCHORS
from hlotool.rewrite.prune import prune
from hlotool.rewrite.real_ffts import halve_returned_spectra, halve_spectra
from hlotool.rewrite.riders import fold_into_copies
from hlotool.rewrite.rolls import cancel_rolls
from hlotool.rewrite.scaling import drop_added_zeros, join_scalings
from hlotool.rewrite.siblings import share_stages
from hlotool.rewrite.split_axes import split_at_exchanged_axes
from hlotool.rewrite.unroll import unroll_loops
from hlotool.rewrite.views import collapse_views

Pass = Callable[[Graph, Log], Graph]

# In the sequence in which they are tried, each with whether it runs under `exact`.
_PASSES: dict[Pass, bool] = {
    halve_returned_spectra: False,
    move_exchanges: True,
    keep_padding: True,
    cancel_rolls: True,
    cancel_ffts: False,
    merge_linear_terms: False,
    halve_spectra: False,
    prune: False,
    share_stages: False,
    compose_exchanges: True,
}
_MOST_ROUNDS = 100


def simplify(graph: Graph, log: Log, exact: bool) -> Graph:
    if not exact:
        graph = unroll_loops(graph, log)
    if graph.has(*ANCHORS):
        regroups_ffts = graph.has(Kind.FFT) and not exact
        graph = join_scalings(graph)
        if regroups_ffts:
            # Merging first gives the axes of all transforms one sequence, however they were written.
            graph = split_ffts(as_written := merge_ffts(graph, log, separate_origins=True))
        graph = in_every_block(graph, lambda block: _simplify_block(block, log, exact))
        if regroups_ffts:
            graph = merge_uncovered_ffts(merge_ffts(graph, log, separate_origins=False), log, as_written)
            graph = log.switched(fold_into_copies, graph)
    return log.switched(hoist_invariants, graph) if graph.has(Kind.WHILE) else graph


def _simplify_block(graph: Graph, log: Log, exact: bool) -> Graph:
    passes = [rewrite for rewrite, is_exact in _PASSES.items() if is_exact or not exact]
    graph = graph if exact else drop_added_zeros(graph)
    for _ in range(_MOST_ROUNDS):
        if not any(node.kind in ANCHORS for node in graph.nodes):
            break
        before = graph = split_at_exchanged_axes(graph, reorder_sums=not exact)
        # After any change the earlier passes go first again: what they remove, later ones need not share.
        for rewrite in passes:
            if (graph := log.switched(rewrite, graph)) is not before:
                break
        else:
            break
        graph = collapse_views(graph)
    return graph
