"""Partition, propose plans, rewrite, compile, choose."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

from jaxlib.mlir import ir

from hlotool import background
from hlotool.driver import cost, reproducer, source
from hlotool.driver.collecting import collector_paused
from hlotool.driver.cost import Candidate, Ranking
from hlotool.driver.reproducer import Fault
from hlotool.driver.rewriting import LEAST_GAIN, Rewriter, Rewriting, would_differ
from hlotool.driver.verification.inspector import Inspector
from hlotool.errors import Declined, FallbackWarning, HlotoolError, TacticError, first_line
from hlotool.ir import Kind, query
from hlotool.ir.emit import emit
from hlotool.ir.lift import lift
from hlotool.kernels.calls import declared_in
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import ON, Event, Site, slug
from hlotool.rewrite.fft.fast_lengths import may_change_lengths
from hlotool.rewrite.fft.merge_ffts import merge_ffts
from hlotool.rewrite.kernels.fuse_ffts import fuse_ffts, why_no_kernel
from hlotool.rewrite.passes import ON_WHOLE_ARRAYS, apply_plan, plans_for, removing_work
from hlotool.settings import LEAVE, PROGRAM, Settings, is_set
from hlotool.target import cores
from hlotool.xla import generated
from hlotool.xla.compiler import Compiler, in_new_context

REWRITE = "rewrite"
KERNELS = slug(fuse_ffts.name)
LOCALIZING = [slug(step.name) for step in ON_WHOLE_ARRAYS]


@dataclass
class Outcome:
    original: Candidate
    chosen: Candidate
    lost: list[tuple[str, str]] = field(default_factory=list)  # a candidate's name, and why
    declined: list[Event] = field(default_factory=list)
    failure: str | None = None  # the first one
    sites: list[Ranking] = field(default_factory=list)
    cache_bytes: int | None = None  # that tiles were cut for

    @property
    def is_rewritten(self) -> bool:
        return self.chosen is not self.original


def optimize(module: ir.Module, compiler: Compiler, settings: Settings, inspector: Inspector | None = None) -> Outcome:
    """Chooses by counts, and caches nothing."""
    bench = Workbench(module, compiler, settings, compiler.target.cache_bytes, inspector=inspector)
    return bench.outcome(bench.choose())


class Workbench:
    """Builds the candidates of one program.

    An error in compiling the untouched module is the caller's. A failure of hlotool's own is a warning, or an
    error under HLOTOOL_STRICT=1.
    """

    def __init__(
        self,
        module: ir.Module,
        compiler: Compiler,
        settings: Settings,
        cache_bytes: int | None,
        pins: Mapping[str, str] | None = None,
        partitioned: ir.Module | None = None,
        inspector: Inspector | None = None,
    ) -> None:
        self.name, self.compiler, self.pins = query.module_name(module), compiler, pins or {}
        if self.pins.get(PROGRAM, LEAVE) not in (LEAVE, REWRITE):
            choices = f"Choose from: {LEAVE}, {REWRITE}"
            raise TacticError(f'{PROGRAM} = "{self.pins[PROGRAM]}" is no tactic of that site. {choices}')
        self.original = Candidate(module, None, compiler.target)
        self._settings, self._partitioned, self._inspector = settings, partitioned, inspector
        self._plans = plans_for(replace(compiler.target, cache_bytes=cache_bytes), settings)
        self._outcome = Outcome(self.original, self.original, cache_bytes=cache_bytes)
        self._executables: dict[Hashable, Candidate] = {(): self.original}
        self._fault: Fault | None = None  # the first one
        self._rewriter = Rewriter()
        self._is_thrifty = False  # whether candidates that are unlikely to win go uncompiled
        self._compile_original()

    def choose(self) -> Candidate:
        """The cheapest of the original and each plan."""
        self._is_thrifty = not (self._settings.kernels or self._settings.overlap or self._settings.only)
        local = reduce(self._cheaper, self._kept_local, self.original)
        if local is not self.original and not self.original.hlo.count("fft"):
            return local  # the other plans would mostly rearrange the exchanges that it has removed
        best = reduce(self._cheaper, self._with_kernels, local)
        if best is not local and (self._settings.kernels or not (best.hlo.count("fft") or self._inspector)):
            return best  # the other plans only arrange XLA's FFTs better, and are not worth compiling
        best = reduce(self._cheaper, self._defaults, best)
        return reduce(self._cheaper, self._salvaged(), best) if best is self.original and self._is_thrifty else best

    def _salvaged(self) -> list[Candidate]:
        """Where a bundle lost, its rewrites that always remove work get one more try without the others."""
        if not self._defaults:
            return []
        log, sure = self._defaults[0].log, removing_work()
        doubtful = {key: LEAVE for key, site in log.sites.items() if site.rewrite not in sure and site.chosen != LEAVE}
        has_both = doubtful and any(event.rewrite in sure for event in log.fired)
        candidate = self.candidate({**self.pins, **doubtful}, self._plans[0]) if has_both else None
        return [candidate] if candidate and candidate.log.fired else []

    def choose_without_kernels(self) -> Candidate:
        return reduce(self._cheaper, [*self._defaults, *self._kept_local_with({})], self.original)

    def lose(self, candidate: Candidate, reason: str) -> None:
        self._outcome.lost.append((candidate.name, reason))

    def _cheaper(self, best: Candidate, candidate: Candidate) -> Candidate:
        with self._fallback("counting"), collector_paused():
            if self._settings.kernels and best is self.original and candidate.log.has(fuse_ffts.name):
                reason = cost.why_unsafe(candidate, self.original, self.compiler)
            else:
                reason = cost.why_it_loses(candidate, best, self.original, self.compiler)
            if reason is None:
                return candidate
            self.lose(candidate, reason)
        return best

    def follow_pins(self, binding: bool) -> Candidate:
        """What the pins ask for, whatever it costs."""
        candidate = None if self.pins.get(PROGRAM) == LEAVE else self.candidate(self.pins, binding=binding)
        if candidate and (reason := cost.why_unsafe(candidate, self.original, self.compiler)):
            self.fail(f"the pinned tactics were not used, because {reason}", self.pins)
            return self.original
        return candidate or self.original

    def defaults(self) -> list[Candidate]:
        """One for each plan that gives another program."""
        is_asked = self._settings.kernels and self._with_kernels
        return [*(self._with_kernels if is_asked else [*self._defaults, *self._with_kernels]), *self._kept_local]

    def candidate(self, pins: Mapping[str, str], plan: Plan | None = None, binding: bool = False) -> Candidate | None:
        """None if nothing applies, or a rewrite fails. Unpinned sites follow the plan.

        One site's tactic can change what later ones offer, so only a user's pins are `binding`.
        """
        if not self._plans:
            return None
        is_localized = any(pins.get(key) == ON for key in LOCALIZING)
        if (start := (self._localized if is_localized else None) or self._source) is None:
            return None
        plan, wants_kernels = plan or self._plans[-1], self._settings.kernels or pins.get(KERNELS) == ON
        if wants_kernels and not self._has_kernels:
            plan = replace(plan, target=replace(plan.target, smallest_kernel_bytes=None))
        built = self._built(start, plan, pins, binding)
        if not (self._inspector and wants_kernels and self._has_kernels):
            return built
        with self._fallback(fuse_ffts.name, pins=pins):  # every host asks, whatever became of its own build
            timed = self._inspector.costs(declared_in(built.module) if built else None)
            assert built is not None
            built.adjustments.timed_kernels.update(timed)
            return built
        return None

    def _built(self, start: source.Source, plan: Plan, pins: Mapping[str, str], binding: bool) -> Candidate | None:
        def again(module: ir.Module) -> None:
            if graph := lift(module):
                emit(apply_plan(graph, plan, start.log.fork(pins, binding=False)), module)

        in_case = self._fallback("a rewrite", module=start.module, pins=pins, again=again)
        with self.original.module.context, in_case, collector_paused():
            rewriting = self._rewriter(start, plan, pins, binding)
            self._outcome.declined = list(dict.fromkeys([*self._outcome.declined, *rewriting.log.declined]))
            unbuilt = Candidate(self.original.module, None, self.original.target, rewriting.log)
            if (identity := _identity(unbuilt)) not in self._executables:
                if self._is_thrifty and self.original.runs and not rewriting.may_repay(self.original.cost):
                    self.lose(
                        unbuilt, f"it could not save {LEAST_GAIN:.0%} of the counted cost, so it was not compiled"
                    )
                    return None
                module = start.emit(rewriting.graph)
                costs = cost.Adjustments(rewriting.extra_flops, rewriting.spared_stalls)
                built = Candidate(module, self.compiler.compile(module), self.original.target, rewriting.log, costs)
                self._executables[identity] = built
            known = self._executables[identity]
            return known if known.log.chosen == rewriting.log.chosen else replace(known, log=rewriting.log)
        return None

    def _compile_original(self) -> None:
        """On one CPU device, nothing that XLA finds affects the first candidate. So another core starts on that."""
        module = self.original.module
        if not self._is_one_cpu or self.pins or cores() == 1:
            self.original.executable = self.compiler.compile(module)
            return
        apart = in_new_context(module)  # a context serves one thread at a time
        with collector_paused(), background.running(lambda: self._likeliest) as first:
            self.original.executable = self.compiler.compile(apart)
            first.wait()  # an error is met again when the plan's turn comes

    @property
    def _is_one_cpu(self) -> bool:
        return self.original.target.platform == "cpu" and len(self.original.target.devices) == 1

    @cached_property
    def _likeliest(self) -> Rewriting | None:
        if self._source is None:
            return None
        pins = {KERNELS: ON} if self._suits_kernels and not generated.fault(self.original.target) else {}
        with self.original.module.context:
            return self._rewriter.likeliest(self._source, self._plans, pins)

    def forget(self, candidates: Sequence[Candidate]) -> None:
        """Frees the executables of those that lost."""
        for identity in filter(None, map(_identity, candidates)):
            self._executables.pop(identity, None)

    def fail(self, reason: str, pins: Mapping[str, str]) -> None:
        self._fault = self._fault or Fault(reason, self.original.module, pins=pins)

    def outcome(
        self, chosen: Candidate, rank: Callable[[Site], Ranking] | None = None, runner_up: Candidate | None = None
    ) -> Outcome:
        """If the original won, the sites are those of the `runner_up`, so that a user can still turn it on."""
        with_sites = (
            chosen if chosen is not self.original else runner_up or [chosen, *self.__dict__.get("_defaults", ())][-1]
        )
        chosen = chosen if chosen.log.fired else self.original
        tactic = LEAVE if chosen is self.original else REWRITE
        sites = [Site(PROGRAM, "the whole program", "", (LEAVE, REWRITE), tactic), *with_sites.log.sites.values()]
        rankings = [rank(site) if rank else Ranking(site, {}, timed=False) for site in sites]
        if not rank and with_sites.log.fired:
            rankings[0] = Ranking(sites[0], {LEAVE: self.original.cost, REWRITE: with_sites.cost}, timed=False)
        if self._fault:
            self._tell(self._fault, "the original program" if chosen is self.original else "the other rewrites")
        failure = self._fault.reason if self._fault else None
        return replace(self._outcome, chosen=chosen, sites=rankings, failure=failure)

    def _tell(self, fault: Fault, kept: str) -> None:
        folder = reproducer.save(fault, self.original.target, self._settings)
        saved = f" A reproducer is in {folder}" if folder else ""
        if is_set("HLOTOOL_STRICT"):
            raise HlotoolError(f"{fault.reason}. HLOTOOL_STRICT allows no fallback.{saved}") from fault.error
        warnings.warn(f"hlotool: {fault.reason}. Using {kept}.{saved}", FallbackWarning, stacklevel=3)

    @cached_property
    def _as_written(self) -> source.Source | None:
        with self.original.module.context, self._fallback("reading the module"):
            return source.as_written(self.original)
        return None

    @cached_property
    def _source(self) -> source.Source | None:
        return self._as_written and self._partitioned_first(self._as_written)

    @cached_property
    def _localized(self) -> source.Source | None:
        """Its rewrites come before every plan, so they are all taken or all left."""
        with self.original.module.context, self._fallback("a rewrite of whole arrays"):
            if self._as_written and (
                found := source.localized(self._as_written, self.original, self._plans[-1], self.pins)
            ):
                return self._partitioned_first(found)
        return None

    def _partitioned_first(self, found: source.Source) -> source.Source:
        with self.original.module.context, self._fallback("partition first"):
            return source.partitioned(found, self.original, self.compiler, self._plans[-1], self._partitioned)
        return found

    @cached_property
    def _suits_kernels(self) -> bool:
        """Whether some FFT could get one."""
        plan = self._plans[0]
        if not (self._source and fuse_ffts.is_available(plan) and fuse_ffts.is_selected(plan)):
            return False
        ffts = (node for node in self._source.graph.walk() if node.kind is Kind.FFT)
        suits = any(not why_no_kernel(fft, plan.target, bool(self._settings.kernels)) for fft in ffts)
        return suits or may_change_lengths(self._source.graph, plan.target)

    @cached_property
    def _has_kernels(self) -> bool:
        """It warns if they cannot be generated here."""
        if not (fuse_ffts.is_available(self._plans[0]) and fuse_ffts.is_selected(self._plans[0])):
            return False
        works = self._suits_kernels and generated.works(self.original.target)
        return all(self._inspector.peers.gather(works)) if self._inspector else works

    @property
    def _tries_kernels(self) -> bool:
        """Unless they are asked for, a GPU must be there to check them. Hosts of CPUs could not agree on them."""
        target = self.original.target
        is_wanted = self._settings.kernels or self._inspector or not (target.is_checked or target.spans_hosts)
        return bool(self._plans and is_wanted and self._has_kernels)

    @cached_property
    def _with_kernels(self) -> list[Candidate]:
        found = self._of_each_plan({KERNELS: ON}) if self._tries_kernels else []
        if self._inspector and not found:
            self._has_kernels = False  # the other rewrites still apply
        return [candidate for candidate in found if candidate.log.has(fuse_ffts.name)]

    @cached_property
    def _defaults(self) -> list[Candidate]:
        return self._of_each_plan(self.pins)

    @cached_property
    def _kept_local(self) -> list[Candidate]:
        has_fft = self._plans and self._localized and self.original.hlo.count("fft")
        return self._kept_local_with({KERNELS: ON} if has_fft and self._tries_kernels else {})

    def _kept_local_with(self, pins: Mapping[str, str]) -> list[Candidate]:
        if not (self._plans and self._localized):
            return []
        return self._of_each_plan({**self.pins, **self._localized.log.chosen, **pins})

    def _of_each_plan(self, pins: Mapping[str, str]) -> list[Candidate]:
        found: dict[Hashable, Candidate] = {}
        plans = self._plans
        if self._is_thrifty and self._is_one_cpu and pins.get(KERNELS) == ON:
            with suppress(Exception):  # the plan's own turn reports it
                plans = [self._likeliest.plan] if self._likeliest else plans
        for plan, following in zip(plans, [*plans[1:], None], strict=False):
            if candidate := self._within_scratch(plan, pins):
                found.setdefault(_identity(candidate), candidate)
                if not (following and would_differ(candidate.log, plan, following)):
                    break
        return [candidate for candidate in found.values() if candidate.log.fired]

    def _within_scratch(self, plan: Plan, pins: Mapping[str, str]) -> Candidate | None:
        """A merged FFT can need one more whole array, which should not cost the program its other rewrites."""
        candidate, merge = self.candidate(pins, plan), merge_ffts.name
        if candidate and candidate.log.has(merge) and cost.needs_more_scratch(candidate, self.original):
            apart = {key: LEAVE for key, site in candidate.log.sites.items() if site.rewrite == merge}
            return self.candidate({**apart, **pins}, plan)
        return candidate

    @contextmanager
    def _fallback(self, stage: str, **circumstances: Any) -> Iterator[None]:
        """`circumstances` are fields of the `Fault` that an error becomes."""
        try:
            yield
        except Declined as declined:
            self._outcome.declined.append(Event(stage, str(declined), ""))
        except TacticError:
            raise
        except Exception as error:
            reason = f"{stage} failed with {type(error).__name__}: {first_line(error)}"
            self._fault = self._fault or replace(Fault(reason, self.original.module, error), **circumstances)


def _identity(candidate: Candidate) -> Hashable:
    """Equal for candidates that are the same program."""
    taken = tuple(pin for pin in candidate.log.chosen.items() if pin[1] != LEAVE)
    return (taken, tuple(candidate.log.fired)) if candidate.log.fired else ()
