"""Load, propose plans, rewrite, compile, choose."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir

from hlotool import tuning
from hlotool.errors import FallbackWarning, HlotoolError, first_line
from hlotool.ir import files, query
from hlotool.ir.emit import emit
from hlotool.ir.graph import Graph
from hlotool.ir.inlining import Inlining
from hlotool.ir.lift import lift
from hlotool.rewrite.log import Event, Log
from hlotool.rewrite.plan import Plan, apply_plan, plans_for
from hlotool.xla import targets, traffic
from hlotool.xla.compiler import Compiler, ModuleCompiler, new_context
from hlotool.xla.targets import Target


@dataclass
class Candidate:
    name: str
    module: ir.Module
    executable: Any
    target: Target
    log: Log = field(default_factory=Log)

    @cached_property
    def traffic(self) -> traffic.Traffic:
        return traffic.count(self.executable, self.target.platform)

    @cached_property
    def cost(self) -> float:
        return tuning.cost(self.traffic, self.target)


@dataclass
class Outcome:
    original: Candidate
    chosen: Candidate
    lost: list[tuple[str, str]] = field(default_factory=list)  # a plan's name, and why
    declined: list[Event] = field(default_factory=list)
    failure: str | None = None  # the first one

    @property
    def is_rewritten(self) -> bool:
        return self.chosen is not self.original


def optimize_file(path: Path, target_name: str | None) -> Outcome:
    module = files.load(path, new_context())
    replicas, partitions = query.device_counts(module)
    target = targets.by_name(target_name, replicas * partitions)
    try:
        return optimize(module, ModuleCompiler(target, replicas))
    except RuntimeError as error:
        raise HlotoolError(f"XLA cannot compile {path} for {target.description}: {first_line(error)}") from None


def optimize(module: ir.Module, compiler: Compiler) -> Outcome:
    """An error in compiling the untouched module is the caller's. A failure of hlotool's own is a warning."""
    original = Candidate("original", module, compiler.compile(module), compiler.target)
    outcome = Outcome(original, original)
    with module.context, _fallback(outcome, "reading the module"):
        if Inlining(module).has_anchor("main") and (graph := lift(module)):
            _try_plans(graph, compiler, outcome)
    if outcome.failure:
        kept = "the other rewrites" if outcome.is_rewritten else "the original program"
        warnings.warn(f"hlotool: {outcome.failure}. Using {kept}.", FallbackWarning, stacklevel=2)
    return outcome


def _try_plans(graph: Graph, compiler: Compiler, outcome: Outcome) -> None:
    compiled: list[list[Event]] = [[]]  # plans that fire the same rewrites give the same program
    for plan in plans_for(compiler.target.platform, compiler.target.cache_bytes):
        with _fallback(outcome, f"the plan '{plan.name}'"):
            log = Log()
            rewritten = apply_plan(graph, plan, log)
            outcome.declined += [event for event in log.declined if event not in outcome.declined]
            if log.fired not in compiled:
                compiled.append(log.fired)
                module = emit(rewritten, outcome.original.module)
                candidate = Candidate(plan.name, module, compiler.compile(module), compiler.target, log)
                _compete(candidate, plan, compiler, outcome)


def _compete(candidate: Candidate, plan: Plan, compiler: Compiler, outcome: Outcome) -> None:
    best, original = outcome.chosen, outcome.original
    if compiler.interface(candidate.executable) != compiler.interface(original.executable):
        reason = "XLA gave it other shardings or layouts"
    elif objection := tuning.objection(candidate.traffic, original.traffic, compiler.target):
        reason = objection
    elif plan.unscale and candidate.traffic.kernels > best.traffic.kernels:
        reason = "it adds a kernel"
    elif candidate.cost >= best.cost * (1 - tuning.TIE):
        reason = f"it costs {candidate.cost / best.cost:.2f} of '{best.name}'"
    else:
        outcome.chosen = candidate
        return
    outcome.lost.append((candidate.name, reason))


@contextmanager
def _fallback(outcome: Outcome, stage: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        outcome.failure = outcome.failure or f"{stage} failed with {type(error).__name__}: {first_line(error)}"
