"""Partition, propose plans, rewrite, compile, choose."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from jaxlib.mlir import ir

from hlotool import source, tuning
from hlotool.errors import Declined, FallbackWarning, TacticError, first_line
from hlotool.ir import query
from hlotool.rewrite import fft_axes
from hlotool.rewrite.log import LEAVE, Event, Site
from hlotool.rewrite.plan import Options, Plan, apply_plan, plans_for
from hlotool.tactics.record import PROGRAM
from hlotool.tuning import Candidate, Ranking
from hlotool.xla.compiler import Compiler

REWRITE = "rewrite"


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


def optimize(module: ir.Module, compiler: Compiler, options: Options) -> Outcome:
    """Chooses by counts, and caches nothing."""
    bench = Workbench(module, compiler, options, compiler.target.cache_bytes)
    return bench.outcome(bench.choose())


def name_of(module: ir.Module) -> str:
    name = query.attributes_of(module.operation).get("sym_name")
    return "module" if name is None else name.value


class Workbench:
    """Builds the candidates of one program.

    An error in compiling the untouched module is the caller's. A failure of hlotool's own is a warning.
    """

    def __init__(
        self,
        module: ir.Module,
        compiler: Compiler,
        options: Options,
        cache_bytes: int | None,
        pins: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.compiler, self.pins = name_of(module), compiler, pins or {}
        if self.pins.get(PROGRAM, LEAVE) not in (LEAVE, REWRITE):
            choices = f"Choose from: {LEAVE}, {REWRITE}"
            raise TacticError(f'{PROGRAM} = "{self.pins[PROGRAM]}" is no tactic of that site. {choices}')
        self.original = Candidate(module, compiler.compile(module), compiler.target)
        self._options = options
        self._plans = plans_for(compiler.target.platform, cache_bytes, options)
        self._outcome = Outcome(self.original, self.original, cache_bytes=cache_bytes)
        self._executables: dict[Hashable, Candidate] = {(): self.original}

    def choose(self) -> Candidate:
        """The cheapest of the original and each plan."""
        best = self.original
        for candidate in self.defaults():
            with self._fallback("counting"):
                if reason := tuning.why_it_loses(candidate, best, self.original, self.compiler):
                    self._outcome.lost.append((candidate.name, reason))
                else:
                    best = candidate
        return best

    def follow_pins(self, binding: bool) -> Candidate:
        """What the pins ask for, whatever it costs."""
        candidate = None if self.pins.get(PROGRAM) == LEAVE else self.candidate(self.pins, binding=binding)
        if candidate and (reason := tuning.why_unsafe(candidate, self.original, self.compiler)):
            self.fail(f"the pinned tactics were not used, because {reason}")
            return self.original
        return candidate or self.original

    def defaults(self) -> list[Candidate]:
        """One for each plan that gives another program."""
        return self._defaults

    def candidate(self, pins: Mapping[str, str], plan: Plan | None = None, binding: bool = False) -> Candidate | None:
        """None if nothing applies, or a rewrite fails. Unpinned sites follow the plan.

        One site's tactic can change what later ones offer, so only a user's pins are `binding`.
        """
        if not self._plans or self._source is None:
            return None
        with self.original.module.context, self._fallback("a rewrite"):
            log = self._source.log.fork(pins, binding)
            rewritten = apply_plan(self._source.graph, plan or self._plans[-1], log)
            self._outcome.declined = list(dict.fromkeys([*self._outcome.declined, *log.declined]))
            identity = _identity(Candidate(self.original.module, None, self.original.target, log))
            if identity not in self._executables:
                module = self._source.emit(rewritten)
                self._executables[identity] = Candidate(
                    module, self.compiler.compile(module), self.original.target, log
                )
            known = self._executables[identity]
            return known if known.log.chosen == log.chosen else replace(known, log=log)
        return None

    def forget(self, candidates: Sequence[Candidate]) -> None:
        """Frees the executables of those that lost."""
        for identity in filter(None, map(_identity, candidates)):
            self._executables.pop(identity, None)

    def fail(self, reason: str) -> None:
        self._outcome.failure = self._outcome.failure or reason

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
        if self._outcome.failure:
            kept = "the original program" if chosen is self.original else "the other rewrites"
            warnings.warn(f"hlotool: {self._outcome.failure}. Using {kept}.", FallbackWarning, stacklevel=2)
        return replace(self._outcome, chosen=chosen, sites=rankings)

    @cached_property
    def _source(self) -> source.Source | None:
        found = None
        with self.original.module.context, self._fallback("reading the module"):
            if found := source.as_written(self.original):
                with self._fallback("partition first"):
                    found = source.partitioned(found, self.original, self.compiler, self._options.exact)
        return found

    @cached_property
    def _defaults(self) -> list[Candidate]:
        found: dict[Hashable, Candidate] = {}
        for plan, following in zip(self._plans, [*self._plans[1:], None], strict=False):
            if candidate := self._within_scratch(plan):
                found.setdefault(_identity(candidate), candidate)
                woken = plan.idle - following.idle if following else frozenset()
                if not any(site.rewrite in woken for site in candidate.log.sites.values()):
                    break
        return [candidate for candidate in found.values() if candidate.log.fired]

    def _within_scratch(self, plan: Plan) -> Candidate | None:
        """A merged FFT can need one more whole array, which should not cost the program its other rewrites."""
        candidate = self.candidate(self.pins, plan)
        if candidate and candidate.log.has(fft_axes.MERGE) and tuning.needs_more_scratch(candidate, self.original):
            apart = {key: LEAVE for key, site in candidate.log.sites.items() if site.rewrite == fft_axes.MERGE}
            return self.candidate({**apart, **self.pins}, plan)
        return candidate

    @contextmanager
    def _fallback(self, stage: str) -> Iterator[None]:
        try:
            yield
        except Declined as reason:
            self._outcome.declined.append(Event(stage, str(reason), ""))
        except TacticError:
            raise
        except Exception as error:
            self.fail(f"{stage} failed with {type(error).__name__}: {first_line(error)}")


def _identity(candidate: Candidate) -> Hashable:
    """Equal for candidates that are the same program."""
    taken = tuple(pin for pin in candidate.log.chosen.items() if pin[1] != LEAVE)
    return (taken, tuple(candidate.log.fired)) if candidate.log.fired else ()
