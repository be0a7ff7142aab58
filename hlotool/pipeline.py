"""Load, partition, propose plans, rewrite, compile, choose."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from jaxlib.mlir import ir

from hlotool import partitioning, tuning
from hlotool.errors import Declined, FallbackWarning, first_line
from hlotool.ir import query
from hlotool.ir.emit import emit
from hlotool.ir.graph import Graph
from hlotool.ir.inlining import Inlining
from hlotool.ir.lift import lift
from hlotool.rewrite import fuse_reductions
from hlotool.rewrite.distribute_fft import distribute_ffts
from hlotool.rewrite.log import Event, Log
from hlotool.rewrite.plan import Options, apply_plan, plans_for
from hlotool.tuning import Candidate, Ranking
from hlotool.xla import irfft
from hlotool.xla.compiler import Compiler


@dataclass
class Outcome:
    original: Candidate
    chosen: Candidate
    lost: list[tuple[str, str]] = field(default_factory=list)  # a candidate's name, and why
    declined: list[Event] = field(default_factory=list)
    failure: str | None = None  # the first one
    sites: list[Ranking] = field(default_factory=list)

    @property
    def is_rewritten(self) -> bool:
        return self.chosen is not self.original


def optimize(module: ir.Module, compiler: Compiler, options: Options) -> Outcome:
    """An error in compiling the untouched module is the caller's. A failure of hlotool's own is a warning."""
    original = Candidate(module, compiler.compile(module), compiler.target)
    outcome = Outcome(original, original)
    with module.context, _fallback(outcome, "reading the module"):
        if source := _source(outcome, compiler, options):
            _try_plans(source, outcome, compiler, options)
    if outcome.failure:
        kept = "the other rewrites" if outcome.is_rewritten else "the original program"
        warnings.warn(f"hlotool: {outcome.failure}. Using {kept}.", FallbackWarning, stacklevel=2)
    return outcome


@dataclass(frozen=True)
class _Source:
    """What the plans start from."""

    module: ir.Module
    graph: Graph
    log: Log
    needs_symmetrizing: bool

    def emit(self, rewritten: Graph) -> ir.Module:
        module = emit(rewritten, self.module)
        if self.needs_symmetrizing:
            irfft.symmetrize(module)
        return module


def _source(outcome: Outcome, compiler: Compiler, options: Options) -> _Source | None:
    original = outcome.original
    replicas, partitions = query.device_counts(original.module)
    may_partition = replicas == 1 and partitions > 1
    has_work = Inlining(original.module).has_anchor("main") or (
        may_partition and partitioning.has_anchor(original.text)
    )
    if not (has_work or _sums_complex_data(original)):
        return None
    module = irfft.without_symmetrizing(original.module)
    stripped = module is not original.module
    if (graph := lift(module)) is None:
        return None
    if may_partition and partitioning.hides_work(graph, original.text):
        with _fallback(outcome, "partition first"):
            log = Log()
            distributed = distribute_ffts(graph, module, log, options.exact)
            per_device = partitioning.partitioned(emit(distributed, module) if log.fired else module, compiler)
            if per_device_graph := lift(per_device):
                return _Source(per_device, per_device_graph, log, stripped)
    return _Source(module, graph, Log(), stripped)


def _sums_complex_data(original: Candidate) -> bool:
    if original.target.platform != "cpu" or not ("c64[" in original.text or "c128[" in original.text):
        return False
    ops = (op for body in original.hlo.computations.values() for op in body.values())
    is_large = any(op.shape.startswith("c") and op.bytes >= fuse_reductions.SMALLEST_BYTES for op in ops)
    return is_large and bool(original.hlo.count("reduce"))


def _try_plans(source: _Source, outcome: Outcome, compiler: Compiler, options: Options) -> None:
    compiled: list[list[Event]] = [[]]  # plans that fire the same rewrites give the same program
    for plan in plans_for(compiler.target.platform, compiler.target.cache_bytes, options):
        with _fallback(outcome, "a rewrite"):
            log = source.log.fork({})
            rewritten = apply_plan(source.graph, plan, log)
            outcome.declined += [event for event in log.declined if event not in outcome.declined]
            if log.fired in compiled:
                continue
            compiled.append(log.fired)
            module = source.emit(rewritten)
            candidate = Candidate(module, compiler.compile(module), compiler.target, log)
            if reason := tuning.why_it_loses(candidate, outcome.chosen, outcome.original, compiler):
                outcome.lost.append((candidate.name, reason))
            else:
                outcome.chosen = candidate


@contextmanager
def _fallback(outcome: Outcome, stage: str) -> Iterator[None]:
    try:
        yield
    except Declined as reason:
        outcome.declined.append(Event(stage, str(reason), ""))
    except Exception as error:
        outcome.failure = outcome.failure or f"{stage} failed with {type(error).__name__}: {first_line(error)}"
