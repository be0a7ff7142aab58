"""Tuning: tries the other tactics of one site at a time, and keeps what wins."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import jax
from rich.console import Console

from hlotool.driver import cost
from hlotool.driver.cost import Candidate, Ranking
from hlotool.driver.pipeline import REWRITE, Outcome, Workbench
from hlotool.driver.verification import memory
from hlotool.errors import FallbackWarning
from hlotool.rewrite.collectives.overlap import overlap_exchanges
from hlotool.rewrite.common.log import Site
from hlotool.settings import LEAVE, PROGRAM
from hlotool.tune.judges import Counting, Judge, Timing, trial_of
from hlotool.xla import targets
from hlotool.xla.calls import Call
from hlotool.xla.peers import Peers
from hlotool.xla.trial import Trial

_FINAL_SHARE = 0.15  # of the budget, kept for the last race


def tune(bench: Workbench, peers: Peers, budget: float, call: Call | None = None) -> Outcome:
    """Without a `call`, it runs on noise."""
    deadline = time.monotonic() + budget * (1 - _FINAL_SHARE)
    counted, defaults = bench.choose(), bench.defaults()
    # Hosts must run the same programs in the same sequence, so all start from the first host's choice.
    place = next((index for index, candidate in enumerate(defaults) if candidate is counted), None)
    (first, place), *others = peers.gather([[candidate.log.chosen for candidate in defaults], place])
    if any(chosen != first for chosen, _ in others):
        bench.fail("the hosts found different rewrites, so none was timed", {})
        return bench.outcome(counted)
    counted = bench.original if place is None else defaults[place]
    with _progress(bench.name) as say:
        return _Search(bench, counted, _judge(bench, peers, budget, call), peers, deadline, say).run()


@dataclass
class _Search:
    bench: Workbench
    counted: Candidate  # what would run without tuning
    judge: Judge
    peers: Peers
    deadline: float
    say: Callable[[str], None]
    costs: dict[str, dict[str, float]] = field(default_factory=dict)

    def run(self) -> Outcome:
        original, counted = self.bench.original, self.counted
        defaults = [candidate for candidate in self.bench.defaults() if self._is_usable(candidate)]
        if not defaults:
            return self.bench.outcome(original, self._rankings)
        best = defaults[self.judge.race(defaults).winner if len(defaults) > 1 else 0]
        while (site := self._next_site(best)) and self._has_time():
            self.say(f"Tuning {site.key}, site {len(self.costs) + 1} of {len(best.log.sites)}")
            best = self._settle(site, best)

        # Small losses at each site could add up, so the untuned choice runs again too.
        finalists = (
            [original] if original.runs and (self.judge.times or not counted.log.has(overlap_exchanges.name)) else []
        )
        finalists += [best] + [counted] * (counted is not best and any(counted is other for other in defaults))
        verdict = self.judge.race(finalists)
        self.costs[PROGRAM] = {
            REWRITE: min(cost for c, cost in zip(finalists, verdict.costs, strict=True) if c is not original)
        }
        if finalists[0] is original:
            self.costs[PROGRAM][LEAVE] = verdict.costs[0]
        return self.bench.outcome(finalists[verdict.winner], self._rankings, runner_up=best)

    def _rankings(self, site: Site) -> Ranking:
        return Ranking(site, self.costs.get(site.key, {}), self.judge.times)

    def _next_site(self, best: Candidate) -> Site | None:
        """Switches come last: turning a whole rewrite off seldom wins."""
        open_sites = [site for key, site in best.log.sites.items() if key not in self.costs and self._can_judge(site)]
        return min(open_sites, key=lambda site: site.is_switch, default=None)

    def _can_judge(self, site: Site) -> bool:
        """No count shows what overlap gains, so without timings it stays as the user set it."""
        return self.judge.times or site.rewrite != overlap_exchanges.name

    def _settle(self, site: Site, best: Candidate) -> Candidate:
        rivals: dict[str, Candidate] = {}
        for tactic in site.tactics:
            if tactic == site.chosen:
                rivals[tactic] = best
            elif self._has_time():
                rival = self.bench.candidate({**best.log.chosen, site.key: tactic})
                if self._is_usable(rival) and rival:
                    rivals[tactic] = rival
        verdict = self.judge.race(list(rivals.values()))
        self.costs[site.key] = dict(zip(rivals, verdict.costs, strict=True))
        winner = list(rivals.values())[verdict.winner]
        self.bench.forget([rival for rival in rivals.values() if rival is not winner and rival is not best])
        return winner

    def _is_usable(self, candidate: Candidate | None) -> bool:
        original, compiler = self.bench.original, self.bench.compiler
        is_sound = candidate is not None and not (
            cost.why_unsafe(candidate, original, compiler) or cost.needs_more_scratch(candidate, original, self.counted)
        )
        if not all(self.peers.gather(is_sound)) or candidate is None:
            return False
        try:
            is_right = self.judge.is_right(candidate)
        except jax.errors.JaxRuntimeError as error:
            if not memory.ran_out(error) or self.peers.are_several:  # the others wait in a collective
                raise
            self.say(f"Passing over {candidate.name}, which runs out of memory")
            return False
        if not is_right:
            self.bench.fail(f"tuning found other results under {candidate.name}", candidate.log.chosen)
        return is_right

    def _has_time(self) -> bool:
        return all(self.peers.gather(time.monotonic() < self.deadline))


def _judge(bench: Workbench, peers: Peers, budget: float, call: Call | None) -> Judge:
    if not bench.defaults() or not targets.is_attached(bench.original.target):
        return Counting()
    trial = trial_of(bench.original, call)
    if all(peers.gather(isinstance(trial, Trial))) and isinstance(trial, Trial):
        return Timing(trial, bench.original, peers, budget)
    obstacle = trial if isinstance(trial, str) else "another process cannot time it"
    warnings.warn(f"hlotool: {bench.name} is tuned by counts, not timed: {obstacle}.", FallbackWarning, 2)
    return Counting()


@contextmanager
def _progress(name: str) -> Iterator[Callable[[str], None]]:
    """A spinner in a terminal or a notebook, and lines in a log."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if console.is_terminal or console.is_jupyter:
        with console.status("Tuning") as status:
            yield status.update
    else:
        yield lambda text: console.print(f"hlotool: {name}: {text}")
