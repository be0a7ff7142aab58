"""The ways of taking a module through hlotool."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from jaxlib.mlir import ir

from hlotool.cache.digests import digest
from hlotool.driver import cost, pipeline, source
from hlotool.driver.cost import Candidate
from hlotool.errors import Declined, FallbackWarning
from hlotool.ir.lift import lift
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_plan, plans_for
from hlotool.settings import Settings
from hlotool.target import CPU, GPU, Target
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.compiling.executable import Executable

_SMALL_CACHE = 1 << 10  # so that small modules are tiled too


@dataclass(frozen=True)
class RememberingCompiler(ModuleCompiler):
    """Routes often end at the same module."""

    _compiled: dict[str, Executable] = field(default_factory=dict, init=False)

    def compile(self, module: ir.Module) -> Executable:
        if (key := digest(module)) not in self._compiled:
            self._compiled[key] = super().compile(module)
        return self._compiled[key]


def chosen(original: Candidate, compiler: ModuleCompiler) -> Candidate:
    with warnings.catch_warnings(action="error", category=FallbackWarning):
        return pipeline.optimize(original.module, compiler, Settings()).chosen


def forced(machine: Target, original: Candidate, compiler: ModuleCompiler) -> Candidate:
    """Lifts, rewrites and emits, even if nothing fires or the result would lose."""
    with original.module.context:
        if (start := source.as_written(original)) is None:
            if (graph := lift(original.module)) is None:
                raise Declined("main has several blocks")
            start = source.Source(original.module, graph, Log(), needs_symmetrizing=False)
        plan = plans_for(machine, Settings(overlap=True))[-1]
        with contextlib.suppress(Declined):
            start = source.partitioned(start, original, compiler, plan)
        module = start.emit(apply_plan(start.graph, plan, start.log))
    candidate = Candidate(module, compiler.compile(module), compiler.target, start.log)
    if reason := cost.why_unsafe(candidate, original, compiler):
        raise Declined(reason)
    return candidate


ROUTES: dict[str, Callable[[Candidate, ModuleCompiler], Candidate]] = {
    "the pipeline's choice": chosen,
    "the CPU's plan": partial(forced, replace(CPU, cache_bytes=_SMALL_CACHE)),
    "the GPU's plan": partial(forced, GPU),
}
