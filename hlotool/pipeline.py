"""Load, partition, propose plans, rewrite, compile, choose."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from jaxlib.mlir import ir

from hlotool import partitioning, tuning
from hlotool.errors import Declined, FallbackWarning, HlotoolError, first_line
from hlotool.ir import files, query
from hlotool.ir.emit import emit
from hlotool.ir.graph import Graph
from hlotool.ir.inlining import Inlining
from hlotool.ir.lift import lift
from hlotool.rewrite.distribute_fft import distribute_ffts
from hlotool.rewrite.log import Event, Log
from hlotool.rewrite.plan import Options, apply_plan, plans_for
from hlotool.tuning import Candidate
from hlotool.xla import targets
from hlotool.xla.compiler import Compiler, ModuleCompiler, new_context


@dataclass
class Outcome:
    original: Candidate
    chosen: Candidate
    lost: list[tuple[str, str]] = field(default_factory=list)  # a candidate's name, and why
    declined: list[Event] = field(default_factory=list)
    failure: str | None = None  # the first one

    @property
    def is_rewritten(self) -> bool:
        return self.chosen is not self.original


def optimize_file(path: Path, target_name: str | None, options: Options) -> Outcome:
    module = files.load(path, new_context())
    if partitioning.has_partitioning_callback(module):
        raise HlotoolError(
            f"{path} calls a partitioning rule written in Python (custom_partitioning, as jaxDecomp uses), which "
            "ended with the process that saved the file. In that program, save it already partitioned:\n"
            '  Path("model.mlir").write_text(hlotool.export(jax.jit(f).lower(*args)))'
        )
    replicas, partitions = query.device_counts(module)
    target = targets.by_name(target_name, replicas * partitions)
    try:
        return optimize(module, ModuleCompiler(target, replicas), options)
    except RuntimeError as error:
        raise HlotoolError(
            f"XLA cannot compile {path} for {target.description}: {first_line(error)}"
        ) from None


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


def _source(outcome: Outcome, compiler: Compiler, options: Options) -> _Source | None:
    module, original = outcome.original.module, outcome.original
    replicas, partitions = query.device_counts(module)
    may_partition = replicas == 1 and partitions > 1
    has_work = Inlining(module).has_anchor("main") or (
        may_partition and partitioning.has_anchor(original.hlo)
    )
    if not has_work or (graph := lift(module)) is None:
        return None
    if may_partition and partitioning.hides_work(graph, original.hlo):
        with _fallback(outcome, "partition first"):
            log = Log()
            distributed = distribute_ffts(graph, module, log, options.exact)
            per_device = partitioning.partitioned(
                emit(distributed, module) if log.fired else module, compiler
            )
            if per_device_graph := lift(per_device):
                return _Source(per_device, per_device_graph, log)
    return _Source(module, graph, Log())


def _try_plans(source: _Source, outcome: Outcome, compiler: Compiler, options: Options) -> None:
    compiled: list[list[Event]] = [[]]  # plans that fire the same rewrites give the same program
    for plan in plans_for(compiler.target.platform, compiler.target.cache_bytes, options):
        with _fallback(outcome, "a rewrite"):
            log = source.log.copy()
            rewritten = apply_plan(source.graph, plan, log)
            outcome.declined += [event for event in log.declined if event not in outcome.declined]
            if log.fired in compiled:
                continue
            compiled.append(log.fired)
            module = emit(rewritten, source.module)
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
        outcome.failure = (
            outcome.failure or f"{stage} failed with {type(error).__name__}: {first_line(error)}"
        )
