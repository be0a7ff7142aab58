"""The one search. The default build, the race, the tuner and schedules differ in their heats and their judge."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from hlotool.driver.cost import Candidate
from hlotool.driver.recipe import Recipe
from hlotool.driver.rewriting import Rewriting
from hlotool.driver.workbench import Screen
from hlotool.xla.devices.peers import ALONE, Peers

Heat = Sequence[Recipe | Candidate]
"""Rivals in their order of preference. A candidate has been built and admitted before."""


@dataclass(frozen=True)
class Verdict:
    costs: list[float]  # seconds, or counted
    winner: int


class Bench(Protocol):
    """Builds the rivals: whole programs, or calls of one kernel."""

    original: Candidate

    def build(self, recipe: Recipe, screen: Screen) -> Candidate | str: ...


class Judge(Protocol):
    """Every host asks it the same questions, whatever became of its own builds."""

    def why_not_compile(self, rewriting: Rewriting) -> str | None: ...

    def admits(self, recipe: Recipe, built: Candidate | None) -> bool: ...

    def race(self, rivals: Sequence[Candidate]) -> Verdict: ...


@dataclass
class Budget:
    """What is under way when it runs out is finished. A limit on builds alone gives the same search everywhere."""

    builds: float = inf
    seconds: float = inf
    fewest_builds: float = 0  # whatever the time
    peers: Peers = ALONE
    _used: int = 0
    _start: float = field(default_factory=time.monotonic)

    def is_left(self) -> bool:
        if self._used < self.fewest_builds:
            return True
        is_timed = self.seconds < inf
        return self._used < self.builds and (
            not is_timed or all(self.peers.gather(time.monotonic() - self._start < self.seconds))
        )

    def take(self) -> bool:
        self._used += (is_left := self.is_left())
        return is_left


@dataclass
class Standing:
    """The state of a search, which its heats read to decide what comes next."""

    best: Candidate  # the winner of the last heat that had one
    entrants: list[Candidate | None] = field(default_factory=list)  # of the last heat; None for one that did not run
    costs: list[float | None] = field(default_factory=list)


def search(bench: Bench, heats: Callable[[Standing], Iterator[Heat]], judge: Judge, budget: Budget) -> Candidate:
    def entered(entry: Recipe | Candidate) -> Candidate | None:
        if isinstance(entry, Candidate):
            return entry
        if not budget.take():
            return None
        built = bench.build(entry, judge.why_not_compile)
        candidate = built if isinstance(built, Candidate) else None
        return candidate if judge.admits(entry, candidate) else None

    standing = Standing(bench.original)
    for heat in heats(standing):
        standing.entrants = list(map(entered, heat))
        rivals = [entrant for entrant in standing.entrants if entrant]
        standing.costs = [None] * len(heat)
        if len(rivals) > 1:
            verdict = judge.race(rivals)
            costs, standing.best = iter(verdict.costs), rivals[verdict.winner]
            standing.costs = [next(costs) if entrant else None for entrant in standing.entrants]
        elif rivals:
            standing.best = rivals[0]
    return standing.best
