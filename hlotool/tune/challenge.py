"""The judge of a race: a rewrite must give the original's results, and stays unless the original is clearly faster."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import jax
import numpy as np

from hlotool.driver import cost
from hlotool.driver.cost import Candidate
from hlotool.driver.counting import Counts
from hlotool.driver.recipe import Recipe
from hlotool.driver.rewriting import Rewriting
from hlotool.driver.search import Verdict
from hlotool.driver.verification import memory
from hlotool.driver.verification.agreement import Reference
from hlotool.driver.workbench import Workbench
from hlotool.errors import Declined, first_line
from hlotool.ir import query
from hlotool.tune import timing
from hlotool.xla.peers import Peers
from hlotool.xla.trial import Results, Trial

RACE_SECONDS = 2.0  # beyond one run of each
_HEAT_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 0.1, 3, 15
_WIN, _LONE_WIN, _ROUT = 1.05, 1.15, 1.5  # ratios of times: over several rounds, in one, and beyond any noise


class OutOfMemory(Exception):
    """On some host. The original may need more than was counted, as for cuFFT's work area."""


@dataclass
class Challenge:
    """A judge of one rewrite and the original, in that order. The rewrite stays unless the original wins twice."""

    bench: Workbench
    counts: Counts
    trial: Trial
    peers: Peers
    on_speed: bool
    fault: str = ""
    seconds: list[tuple[float, float]] = field(default_factory=list)  # of the original and each rewrite
    _first_runs: list[float] = field(default_factory=list)
    _spent: float = 0

    def why_not_compile(self, rewriting: Rewriting) -> str | None:
        return None

    def admits(self, recipe: Recipe, built: Candidate | None) -> bool:
        original = self.bench.original
        is_sound = self.counts.admits(recipe, built) and built is not None and bool(built.log.fired)
        is_sound = is_sound and not cost.why_it_loses(built, original, original, self.bench.compiler)  # type: ignore[arg-type]
        if not all(self.peers.gather(is_sound)) or built is None:
            return False
        with suppress(OutOfMemory, Declined):
            return self.admits_finalist(built)
        return False

    def admits_finalist(self, rival: Candidate) -> bool:
        """The rewrite runs first, so that a cold machine counts against it."""
        original = self.bench.original
        (seconds, results), fault = self._ran(rival)
        (reference_seconds, expected), original_fault = self._ran(original)
        if original_fault:
            raise Declined(f"the original failed to run: {original_fault}")
        self._first_runs = np.max(self.peers.gather([seconds, reference_seconds]), 0).tolist()
        if not (fault or self.bench.settings.verify):  # that compares by itself, and raises
            fault = str(Reference(original, self.trial, self.peers, expected).mismatch(results) or "")
        if fault:
            self.fault = f"{query.module_name(original.module)} gave other results under {rival.name}: {fault}"
        return not fault

    def race(self, rivals: Sequence[Candidate]) -> Verdict:
        first = np.array([self._first_runs])
        is_plain = first[0, 1] >= _ROUT * first[0, 0] and first.sum() > _HEAT_SECONDS
        heats = [first if (heat := None if is_plain else self._heat(rivals)) is None else heat]
        has_lost = self.on_speed and _is_won_by_second(heats[0])
        if has_lost and (heat := self._heat(rivals)) is not None:
            heats.append(heat)
            has_lost = _is_won_by_second(heat)
        costs = np.median(np.concatenate(heats), 0).tolist()
        if (
            has_lost and len(heats) == 1 and not self.seconds
        ):  # no time is left, and only the finalist has counts for it
            has_lost = costs[0] >= _ROUT * costs[1]
        self.seconds.append((costs[1], costs[0]))
        if has_lost:
            self.bench.notes.lose(rivals[0].name, f"it was timed at {costs[0] / costs[1]:.2f} times the original")
        return Verdict(costs, int(has_lost))

    def _heat(self, rivals: Sequence[Candidate]) -> np.ndarray | None:
        """None if not one round fits."""
        one_round, left = sum(self._first_runs), RACE_SECONDS - self._spent
        if one_round > left:
            return None
        wanted = np.clip(_HEAT_SECONDS // one_round, _FEWEST_ROUNDS, _MOST_ROUNDS)
        seconds = timing.rounds(self.trial, rivals, int(np.clip(left / 2 // one_round, 1, wanted)), self.peers)
        self._spent += seconds.sum()
        return seconds

    def _ran(self, candidate: Candidate) -> tuple[tuple[float, Results], str]:
        """Its time and results, or else how it failed on some host."""
        ran: tuple[float, Results] = 0.0, []
        fault, is_full = "", False
        try:
            ran = self.trial.run(candidate.executable)
        except jax.errors.JaxRuntimeError as error:
            fault, is_full = first_line(error), memory.ran_out(error)
        hosts = self.peers.gather([fault, is_full])
        if any(is_full for _, is_full in hosts):
            raise OutOfMemory
        return ran, next((fault for fault, _ in hosts if fault), "")


def _is_won_by_second(seconds: np.ndarray) -> bool:
    """From [round, rival]."""
    lag, noise = timing.lag(np.log(seconds[:, 0] / seconds[:, 1]))
    return bool(lag > max(noise, np.log(_WIN if len(seconds) >= _FEWEST_ROUNDS else _LONE_WIN)))
