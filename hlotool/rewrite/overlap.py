"""Cuts an exchange and the compute around it into chunks, so that one chunk computes while another is sent."""

from functools import partial

from hlotool.ir.builder import Builder
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.layout import digits
from hlotool.rewrite.log import Log
from hlotool.rewrite.runs import Run, RunFinder
from hlotool.rewrite.together import replace_together
from hlotool.rewrite.views import collapse_views

NAME = "overlap"
_CHUNKS = 4


def overlap_exchanges(graph: Graph, log: Log, through_sums: bool) -> Graph:
    return collapse_views(in_every_block(graph, lambda block: _overlap_in_block(block, log, through_sums)))


def _overlap_in_block(graph: Graph, log: Log, through_sums: bool) -> Graph:
    pending = [node for node in graph.nodes if node.kind is Kind.EXCHANGE]
    while pending:
        seed, finder = pending.pop(0), RunFinder(graph, through_sums)
        axes = [axis for axis, size in enumerate(seed.shape) if size >= _CHUNKS]
        runs = filter(None, (finder.grow(seed, digits.whole_axis(seed.shape, axis)) for axis in axes))
        run = max(runs, key=_compute, default=None)
        if run is None or not _compute(run):
            log.decline(NAME, "no FFT or product beside this exchange leaves an axis to cut", seed)
            continue
        log.fire(NAME, f"an exchange and {_compute(run)} compute ops in {_CHUNKS} chunks", seed)
        graph, new = replace_together(graph, run.last, run.outputs, partial(_in_chunks, run))
        kept = {new[node] for node in pending if node not in run.members}
        pending = [node for node in graph.nodes if node in kept]
    return graph


def _compute(run: Run) -> int:
    return sum(node.kind in (Kind.FFT, Kind.DOT) for node in run.members)


def _in_chunks(run: Run, build: Builder, new: dict[Node, Node]) -> list[Node]:
    arrays = [build.digit_first(new[node], digit) for node, digit in run.inputs]
    chunks = []
    for chunk in range(_CHUNKS):
        start, limit = (run.extent * edge // _CHUNKS for edge in (chunk, chunk + 1))
        windows = [build.slice(array, {0: (start, limit, 1)}) for array in arrays]
        chunks.append(run.on_part(build, windows, new, limit - start))
    return [
        build.digit_back(build.concatenate(parts, 0), node.shape, run.members[node])
        for node, *parts in zip(run.outputs, *chunks, strict=True)
    ]
