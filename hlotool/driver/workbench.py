"""Builds the candidates of one program from their recipes."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace

from jaxlib.mlir import ir

from hlotool.driver.collecting import collector_paused
from hlotool.driver.cost import Adjustments, Candidate
from hlotool.driver.notes import Notes
from hlotool.driver.recipe import Recipe
from hlotool.driver.rewriting import Rewriting
from hlotool.driver.source import Sources
from hlotool.ir import Kind, query
from hlotool.ir.emit import emit
from hlotool.ir.lift import lift
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Event
from hlotool.rewrite.fft.spectra import may_change_lengths
from hlotool.rewrite.kernels.eligibility import why_no_kernel
from hlotool.rewrite.kernels.fuse_ffts import fuse_ffts
from hlotool.rewrite.passes import apply_plan, plans_for, xla_options
from hlotool.rewrite.stencils.blocks import may_have_stencils
from hlotool.rewrite.stencils.fuse_stencils import fuse_stencils
from hlotool.settings import LEAVE, Settings
from hlotool.xla.compiling import logs, module_options
from hlotool.xla.compiling.compiler import Compiler
from hlotool.xla.custom_calls import generated

NOTHING_BUILT = "no rewrite could be applied"
KERNELS_INEXACT = "they reorder arithmetic, which exact mode forbids"
KERNELS_OFF = "they are turned off"

Screen = Callable[[Rewriting], str | None]
"""Gives the reason not to compile a rewriting, if there is one."""


class Workbench:
    """What it gives for a recipe depends on no earlier call. It remembers results only to spare work.

    An error in compiling the untouched module is the caller's. A failure of hlotool's own goes into the notes.
    """

    def __init__(
        self,
        module: ir.Module,
        compiler: Compiler,
        settings: Settings,
        cache_bytes: int | None,
        unknown: frozenset[str] = frozenset(),
        partitioned: ir.Module | None = None,
    ) -> None:
        """Compiles nothing. `unknown` are the rewrites that stay off unless they are pinned."""
        self.compiler, self.settings, self.cache_bytes, self.unknown = compiler, settings, cache_bytes, unknown
        plans = plans_for(replace(compiler.target, cache_bytes=cache_bytes), settings)
        self.plans = [replace(plan, unknown=unknown) for plan in plans]
        self.original, self.notes = Candidate(module, None, compiler.target), Notes(module)
        self.sources = Sources(self.original, compiler, self.plans, self.notes, partitioned)
        self._rewritings: dict[Recipe, Rewriting | None] = {}
        self._compiled: dict[Hashable, Candidate] = {(): self.original}
        self._warnings: dict[Hashable, list[str]] = {}
        self.original_seconds = 0.0  # that XLA took to compile it

    def compile_original(self, module: ir.Module | None = None) -> "Workbench":
        """`module` is a copy, if the original's context is busy."""
        with logs.held_back(self.original.target) as self._warnings[()]:
            start = time.perf_counter()
            self.original.executable = self.compiler.compile(module or self.original.module)
            self.original_seconds = time.perf_counter() - start
        return self

    def warnings_about(self, candidate: Candidate) -> list[str]:
        """What XLA logged while it partitioned and compiled it. Nobody has seen that yet."""
        return self._warnings.get(identity_of(candidate), [])

    def pinned(self, pins: Mapping[str, str], is_binding: bool = False) -> Recipe:
        """Unpinned sites follow the fullest plan."""
        plan = self.plans[-1] if self.plans else Plan(self.original.target)
        return Recipe(plan, bool(self.settings.kernels), is_binding=is_binding).pinning(pins)

    def suits_kernels(self) -> bool:
        """Whether some FFT or stencil could get one."""
        passes = [
            x
            for x in (fuse_ffts, fuse_stencils)
            for plan in self.plans[:1]
            if x.is_available(plan) and x.is_selected(plan)
        ]
        if not (
            passes and self.plans[0].target.smallest_kernel_bytes and (source := self.sources.of(Recipe(self.plans[0])))
        ):
            return False
        graph, target, is_asked = source.graph, self.plans[0].target, bool(self.settings.kernels)
        ffts = (node for node in graph.walk() if node.kind is Kind.FFT)
        if fuse_ffts in passes and (
            any(not why_no_kernel(x, target, is_asked) for x in ffts) or may_change_lengths(graph, target)
        ):
            return True
        with self.original.module.context:
            return fuse_stencils in passes and may_have_stencils(graph, target, is_asked)

    def why_no_kernels(self) -> list[Event]:
        """For each FFT of a program for which no candidate with kernels is built, so that their pass never runs."""
        plan = self.plans[0]
        if not fuse_ffts.is_selected(plan) or (source := self.sources.of(Recipe(plan))) is None:
            return []
        inexact = KERNELS_INEXACT if plan.exact else None
        off = KERNELS_OFF if self.settings.kernels is False else None
        target, is_asked = self.original.target, bool(self.settings.kernels)
        with self.original.module.context:
            return [
                Event(fuse_ffts.name, reason, query.source_line(fft.location))
                for fft in source.graph.walk()
                if fft.kind is Kind.FFT and (reason := inexact or why_no_kernel(fft, target, is_asked) or off)
            ]

    def rewrite(self, recipe: Recipe) -> Rewriting | None:
        """None if nothing could apply, or a pass fails."""
        if recipe not in self._rewritings:
            self._rewritings[recipe] = self._rewritten(recipe)
        return self._rewritings[recipe]

    def build(self, recipe: Recipe, screen: Screen = lambda _: None) -> Candidate | str:
        """A text says why there is none."""
        if (rewriting := self.rewrite(recipe)) is None:
            return NOTHING_BUILT
        self.notes.decline(rewriting.log.declined)
        unbuilt = Candidate(self.original.module, None, self.original.target, rewriting.log, recipe=recipe)
        if unbuilt.log.fired and (reason := screen(rewriting)):
            self.notes.lose(unbuilt.name, reason)
            return reason
        if (identity := identity_of(unbuilt)) not in self._compiled:
            in_case = self.notes.guarding("a rewrite", module=rewriting.start.module, pins=recipe.pins)
            with self.original.module.context, in_case, collector_paused():
                module = rewriting.start.emit(rewriting.graph)
                module_options.declare(module, xla_options(rewriting.log))
                adjustments = Adjustments(rewriting.extra_flops, rewriting.spared_stalls)
                if spared := rewriting.spared_work:
                    adjustments.share = self.original.cost / (self.original.cost + spared)
                with logs.held_back(self.original.target) as held:
                    executable = self.compiler.compile(module)
                earlier = rewriting.start.warnings
                self._warnings[identity] = [*(self._warnings.get((), []) if earlier is None else earlier), *held]
                self._compiled[identity] = replace(
                    unbuilt, module=module, executable=executable, adjustments=adjustments
                )
        if (known := self._compiled.get(identity)) is None:
            return NOTHING_BUILT
        return known if known.log.chosen == rewriting.log.chosen else replace(known, log=rewriting.log, recipe=recipe)

    def without(self, recipe: Recipe, rewrites: Collection[str]) -> Recipe:
        rewriting = self.rewrite(recipe)
        return recipe.without(rewrites, rewriting.log) if rewriting and rewrites else recipe

    def forget(self, candidates: Sequence[Candidate]) -> None:
        """Frees the executables and graphs of those that lost."""
        for candidate in candidates:
            if candidate.log.fired and candidate.recipe:
                self._compiled.pop(identity_of(candidate), None)
                self._rewritings.pop(candidate.recipe, None)

    def _rewritten(self, recipe: Recipe) -> Rewriting | None:
        if (start := self.sources.of(recipe)) is None:
            return None
        plan, pins = recipe.plan, recipe.pins
        if recipe.kernels and not (self.suits_kernels() and not generated.fault(self.original.target)):
            plan = replace(plan, target=replace(plan.target, smallest_kernel_bytes=None))

        def again(module: ir.Module) -> None:
            if graph := lift(module):
                emit(apply_plan(graph, plan, start.log.fork(pins, binding=False)), module)

        in_case = self.notes.guarding("a rewrite", module=start.module, pins=pins, again=again)
        with self.original.module.context, in_case, collector_paused():
            log = start.log.fork(pins, recipe.is_binding)
            return Rewriting(start, recipe, apply_plan(start.graph, plan, log), log)
        return None


def identity_of(candidate: Candidate) -> Hashable:
    """Equal for candidates that are the same program."""
    taken = tuple(pin for pin in candidate.log.chosen.items() if pin[1] != LEAVE)
    return (taken, tuple(candidate.log.fired)) if candidate.log.fired else ()
