"""Cuts an exchange and the compute around it into chunks, so that one chunk computes while another is sent."""

from functools import partial

from hlotool.ir.builder import Builder
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.layout import digits
from hlotool.rewrite.log import LEAVE, Log, described
from hlotool.rewrite.runs import Run, RunFinder
from hlotool.rewrite.together import Replacement, replace_together
from hlotool.rewrite.views import collapse_views

NAME = "overlap"
_CHUNKS = 4


def overlap_exchanges(graph: Graph, log: Log, through_sums: bool, by_default: bool = True) -> Graph:
    return collapse_views(in_every_block(graph, lambda block: _overlap_in_block(block, log, through_sums, by_default)))


def _overlap_in_block(graph: Graph, log: Log, through_sums: bool, by_default: bool) -> Graph:
    seeds = [node for node in graph.nodes if node.kind is Kind.EXCHANGE]
    if not seeds:
        return graph
    finder, replacements = RunFinder(graph, through_sums), []
    for seed in seeds:
        if finder.is_taken(seed):
            continue
        axes = [axis for axis, size in enumerate(seed.shape) if size >= _CHUNKS]
        runs = filter(None, (finder.grow(seed, digits.whole_axis(seed.shape, axis)) for axis in axes))
        run = max(runs, key=_compute, default=None)
        if run is None or not _compute(run):
            if by_default:
                log.decline(NAME, "no FFT or product beside this exchange leaves an axis to cut", seed)
            continue
        finder.take(run)
        counts = {f"chunks-{count}": count for count in (2, _CHUNKS, 8) if count <= run.extent}
        tactic = log.choose(NAME, described(seed), seed, list(counts), f"chunks-{_CHUNKS}" if by_default else LEAVE)
        if tactic != LEAVE:
            replacements.append(
                Replacement(run.needs, run.outputs, run.last, partial(_in_chunks, run, counts[tactic], log))
            )
    return replace_together(graph, replacements)


def _compute(run: Run) -> int:
    return sum(node.kind in (Kind.FFT, Kind.DOT) for node in run.members)


def _in_chunks(run: Run, count: int, log: Log, build: Builder, new: dict[Node, Node]) -> list[Node]:
    log.fire(NAME, f"an exchange and {_compute(run)} compute ops in {count} chunks", run.last)
    arrays = [build.digit_first(new[node], digit) for node, digit in run.inputs]
    chunks = []
    for chunk in range(count):
        start, limit = (run.extent * edge // count for edge in (chunk, chunk + 1))
        windows = [build.slice(array, {0: (start, limit, 1)}) for array in arrays]
        chunks.append(run.on_part(build, windows, new, limit - start))
    return [
        build.digit_back(build.concatenate(parts, 0), node.shape, run.members[node])
        for node, *parts in zip(run.outputs, *chunks, strict=True)
    ]
