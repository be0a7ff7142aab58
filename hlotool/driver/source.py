"""What the plans start from: the program's graph, partitioned first where that shows more."""

from dataclasses import dataclass

from jaxlib.mlir import ir

from hlotool.driver import partitioning, triage
from hlotool.driver.cost import Candidate
from hlotool.errors import Declined
from hlotool.ir import Graph, query
from hlotool.ir.emit import emit
from hlotool.ir.inlining import MOST_EXPANDED, Inlining
from hlotool.ir.lift import lift
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_before_partitioning
from hlotool.xla import irfft
from hlotool.xla.compiler import Compiler


@dataclass(frozen=True)
class Source:
    module: ir.Module
    graph: Graph
    log: Log
    needs_symmetrizing: bool

    def emit(self, rewritten: Graph) -> ir.Module:
        module = emit(rewritten, self.module)
        if self.needs_symmetrizing:
            irfft.symmetrize(module)
        return module


def as_written(original: Candidate) -> Source | None:
    """None, without reading the module, if no rewrite could apply."""
    if (inlining := Inlining(original.module)).explodes():
        raise Declined(f"its calls expand to more than {MOST_EXPANDED:,} ops")
    has_work = inlining.has_anchor("main") or (_may_partition(original) and partitioning.has_anchor(original.text))
    if not (has_work or triage.has_local_work(original.module, original.target)):
        return None
    module = irfft.without_symmetrizing(original.module)
    graph = lift(module)
    return Source(module, graph, Log(), module is not original.module) if graph else None


def partitioned(
    source: Source, original: Candidate, compiler: Compiler, plan: Plan, known: ir.Module | None = None
) -> Source:
    """`known` is the original module partitioned, if the caller has that already."""
    if not (_may_partition(original) and partitioning.hides_work(source.graph, original.text)):
        return source
    log = Log()
    distributed = apply_before_partitioning(source.graph, plan, log, source.module)
    whole = emit(distributed, source.module) if log.fired else source.module
    module = known if known is not None and whole is original.module else partitioning.partitioned(whole, compiler)
    graph = lift(module)
    return Source(module, graph, log, source.needs_symmetrizing) if graph else source


def _may_partition(original: Candidate) -> bool:
    replicas, partitions = query.device_counts(original.module)
    return replicas == 1 and partitions > 1
