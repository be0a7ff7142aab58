"""Tuning: tries the other tactics of one site at a time, and keeps what wins."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

import jax
from rich.console import Console

from hlotool.cache.store import Store
from hlotool.driver import cost, pipeline
from hlotool.driver.cost import TIE, Candidate, Ranking
from hlotool.driver.counting import Counts
from hlotool.driver.outcome import REWRITE, Outcome, concluded
from hlotool.driver.recipe import Recipe
from hlotool.driver.rewriting import Rewriting
from hlotool.driver.search import Budget, Heat, Standing, Verdict, search
from hlotool.driver.verification import memory
from hlotool.driver.verification.agreement import Reference
from hlotool.driver.verification.inspector import Inspector
from hlotool.driver.workbench import Workbench
from hlotool.errors import FallbackWarning
from hlotool.ir import query
from hlotool.rewrite.collectives.overlap import overlap_exchanges
from hlotool.rewrite.common.log import Site
from hlotool.settings import LEAVE, PROGRAM, SCHEDULE
from hlotool.tune import schedules, timing
from hlotool.xla.devices import targets
from hlotool.xla.devices.peers import Peers
from hlotool.xla.execution.trial import Trial
from hlotool.xla.intercepting.calls import Call

_FINAL_SHARE, _HEAT_SHARE = 0.15, 0.05  # of the budget: what is kept for the last heat, and what one heat takes
_SCHEDULES_SHARE = 0.4  # of the rest, that the other sites leave to kernels
_LONGEST_HEAT_SECONDS = 1.0


def tune(
    bench: Workbench, inspector: Inspector | None, peers: Peers, call: Call | None = None, store: Store | None = None
) -> Outcome:
    """Without a `call`, it runs on noise."""
    budget, start = Budget(seconds=bench.settings.budget * (1 - _FINAL_SHARE), peers=peers), time.monotonic()
    found, original = pipeline.shortlist(bench, inspector, peers, stops_early=False), bench.original
    # Hosts must run the same programs in the same sequence, so all start from the first host's choice.
    place = next((index for index, candidate in enumerate(found.tried) if candidate is found.chosen), None)
    (first, place), *others = peers.gather([[candidate.log.chosen for candidate in found.tried], place])
    if any(chosen != first for chosen, _ in others):
        bench.notes.fail("the hosts found different rewrites, so none was timed")
        return concluded(bench, found.chosen, found.runner_up)
    if any(site.rewrite == SCHEDULE for each in found.tried for site in each.log.sites.values()):
        budget.seconds *= 1 - _SCHEDULES_SHARE
    counted = original if place is None else found.tried[place]
    trial = _trial(bench, peers, call) if found.tried else None
    costs: dict[str, dict[str, float]] = {}
    tuned: list[Candidate] = []

    def open_sites(best: Candidate) -> Iterator[Site]:
        """No count shows what overlap and local copies gain, so without timings they stay as they are."""
        sites = (site for key, site in best.log.sites.items() if key not in costs and site.rewrite != SCHEDULE)
        return (site for site in sites if trial or site.rewrite not in cost.ONLY_IF_ASKED)

    def heats(standing: Standing) -> Iterator[Heat]:
        if not (usable := list(filter(judge.is_usable, found.tried))):
            return
        yield usable
        # Switches come last: turning a whole rewrite off seldom wins.
        while (site := min(open_sites(standing.best), key=lambda x: x.is_switch, default=None)) and budget.is_left():
            best = standing.best
            say(f"Tuning {site.key}, site {len(costs) + 1} of {len(best.log.sites)}")
            pinned = [bench.pinned({**best.log.chosen, site.key: tactic}) for tactic in site.tactics]
            yield [best if tactic == site.chosen else each for tactic, each in zip(site.tactics, pinned, strict=True)]
            costs[site.key] = {
                x: cost for x, cost in zip(site.tactics, standing.costs, strict=True) if cost is not None
            }
            bench.forget(
                [rival for rival in standing.entrants if rival and rival is not standing.best and rival is not best]
            )

        if trial and standing.best.has_kernels:
            left = bench.settings.budget * (1 - _FINAL_SHARE) - (time.monotonic() - start)
            won = schedules.winners(standing.best, judge.counts, store, peers, max(left, 0), say)
            costs.update(won.seconds)
            if won.pins:
                budget.fewest_builds = inf
                yield [standing.best, bench.pinned({**standing.best.log.chosen, **won.pins})]

        # Small losses at each site could add up, so the untuned choice runs again too.
        tuned.append(best := standing.best)
        may_leave = original.runs and bool(trial or not counted.log.has(overlap_exchanges.name))
        is_other = counted is not best and any(counted is each for each in usable)
        yield [original] * may_leave + [best] + [counted] * is_other
        if None not in standing.costs:
            ran = [cost for cost in standing.costs if cost is not None]
            costs[PROGRAM] = {REWRITE: min(ran[may_leave:])} | ({LEAVE: ran[0]} if may_leave else {})

    with _progress(query.module_name(original.module)) as say:
        judge = _Tuning(Counts(bench, inspector), counted, trial, peers, say)
        chosen = search(bench, heats, judge, budget)
    return concluded(
        bench,
        chosen,
        tuned[0] if tuned else None,
        rank=lambda site: Ranking(site, costs.get(site.key, {}), bool(trial)),
    )


@dataclass
class _Tuning:
    """A judge by results and the clock, or by counts if there is no trial. A tie goes to the earlier rival."""

    counts: Counts
    counted: Candidate  # what would run without tuning
    trial: Trial | None
    peers: Peers
    say: Callable[[str], None]
    _reference: Reference | None = None

    def why_not_compile(self, rewriting: Rewriting) -> str | None:
        return None

    def admits(self, recipe: Recipe, built: Candidate | None) -> bool:
        return self.is_usable(built if self.counts.admits(recipe, built) else None)

    def is_usable(self, candidate: Candidate | None) -> bool:
        bench = self.counts.bench
        is_sound = candidate is not None and not (
            cost.why_unsafe(candidate, bench.original, bench.compiler)
            or cost.needs_more_scratch(candidate, bench.original, self.counted)
        )
        if not all(self.peers.gather(is_sound)) or candidate is None:
            return False
        if self.trial is None:
            return True
        try:
            if self._reference is None:
                expected = self.trial.run(bench.original.executable)[1]
                self._reference = Reference(bench.original, self.trial, self.peers, expected)
            mismatch = self._reference.mismatch(self.trial.run(candidate.executable)[1])
        except jax.errors.JaxRuntimeError as error:
            if not memory.ran_out(error) or self.peers.are_several:  # the others wait in a collective
                raise
            self.say(f"Passing over {candidate.name}, which runs out of memory")
            return False
        if mismatch and mismatch.is_proved:
            bench.notes.fail(f"tuning found other results under {candidate.name}", pins=candidate.log.chosen)
        return not mismatch

    def race(self, rivals: Sequence[Candidate]) -> Verdict:
        if self.trial:
            seconds = min(_HEAT_SHARE * self.counts.bench.settings.budget, _LONGEST_HEAT_SECONDS)
            return timing.race(self.trial, rivals, seconds, self.peers)
        costs = [rival.cost for rival in rivals]
        return Verdict(costs, next(index for index, cost in enumerate(costs) if cost * (1 - TIE) <= min(costs)))


def _trial(bench: Workbench, peers: Peers, call: Call | None) -> Trial | None:
    if not targets.is_attached(bench.original.target):
        return None
    trial = timing.trial_of(bench.original, call)
    if all(peers.gather(isinstance(trial, Trial))) and isinstance(trial, Trial):
        return trial
    name, obstacle = (
        query.module_name(bench.original.module),
        trial if isinstance(trial, str) else "another process cannot time it",
    )
    warnings.warn(f"hlotool: {name} is tuned by counts, not timed: {obstacle}.", FallbackWarning, 2)
    return None


@contextmanager
def _progress(name: str) -> Iterator[Callable[[str], None]]:
    """A spinner in a terminal or a notebook, and lines in a log."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if console.is_terminal or console.is_jupyter:
        with console.status("Tuning") as status:
            yield status.update
    else:
        yield lambda text: console.print(f"hlotool: {name}: {text}")
