"""Cuts an exchange and the compute around it into chunks, so that one chunk computes while another is sent.

XLA overlaps them only under its latency-hiding scheduler, which is off by default before the H100.
"""

from functools import partial

from hlotool.ir import Builder, Graph, Kind, Node
from hlotool.layout import digits
from hlotool.rewrite.common import Context, described, of_kind, rewrite
from hlotool.rewrite.common.replacements import replace_together
from hlotool.rewrite.common.runs import Run, RunFinder
from hlotool.settings import LEAVE

_CHUNKS = 4


@rewrite(
    "overlap",
    ["chunks-N"],
    exact=True,
    needs=[Kind.EXCHANGE],
    suits="overlaps_exchanges",
    adds_views=True,
    xla_option="xla_gpu_enable_latency_hiding_scheduler",
)
def overlap_exchanges(graph: Graph, context: Context) -> Graph:
    """Cuts an exchange into chunks, so that one is sent while another computes."""
    finder, replacements = RunFinder(graph, through_sums=not context.exact), []
    for seed in of_kind(graph, Kind.EXCHANGE):
        if seed in finder.taken:
            continue
        axes = [axis for axis, size in enumerate(seed.shape) if size >= _CHUNKS]
        runs = filter(None, (finder.grow(seed, digits.whole_axis(seed.shape, axis)) for axis in axes))
        run = max(runs, key=_compute, default=None)
        if run is None or not _compute(run):
            if not context.is_idle:
                context.decline("no FFT or product beside this exchange leaves an axis to cut", seed)
            continue
        finder.taken.update(run.members)
        counts = {f"chunks-{count}": count for count in (2, _CHUNKS, 8) if count <= run.extent}
        tactic = context.choose(described(seed), seed, list(counts), f"chunks-{_CHUNKS}")
        if tactic != LEAVE:
            replacements.append(run.replaced_by(partial(_in_chunks, run, counts[tactic], context)))
    return replace_together(graph, replacements)


def _compute(run: Run) -> int:
    return sum(node.kind in (Kind.FFT, Kind.DOT) for node in run.members)


def _in_chunks(run: Run, count: int, context: Context, build: Builder, new: dict[Node, Node]) -> list[Node]:
    context.fire(f"an exchange and {_compute(run)} compute ops in {count} chunks", run.last)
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
