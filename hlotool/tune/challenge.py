"""The judge of a race: results must be the original's, and the counted choice stays unless it clearly loses."""

from collections.abc import Mapping, Sequence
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
from hlotool.driver.workbench import identity_of
from hlotool.errors import Declined, first_line
from hlotool.ir import query
from hlotool.tune import timing
from hlotool.xla.devices.peers import Peers
from hlotool.xla.execution.trial import Results, Trial

RACE_SECONDS = 2.0  # beyond one run of each
_HEAT_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 0.1, 3, 15
_WIN, _LONE_WIN, _ROUT = 1.05, 1.15, 1.5  # ratios of times: over several rounds, in fewer, and beyond any noise


class Unproved(Declined):
    """The rewrite is not known to be safe, though no fault was shown either."""


@dataclass
class Challenge:
    """Of two rivals, the first stays unless the second wins twice."""

    counts: Counts
    trial: Trial
    peers: Peers
    on_speed: bool
    fault: str = ""
    faulty_pins: Mapping[str, str] = field(default_factory=dict)
    _reference: Reference | None = None
    _first_runs: dict[object, float] = field(default_factory=dict)  # by a candidate's identity
    _seconds: dict[object, tuple[float, float]] = field(default_factory=dict)  # of the original, and of that
    _spent: float = 0

    def why_not_compile(self, rewriting: Rewriting) -> str | None:
        return None

    def admits(self, recipe: Recipe, built: Candidate | None) -> bool:
        is_sound = self.counts.admits(recipe, built) and built is not None and self._may_run(built)
        if all(self.peers.gather(is_sound)) and built:
            with suppress(Declined):
                return self.gives_same_results(built)
        return False

    def gives_same_results(self, rival: Candidate) -> bool:
        """Raises `Declined` if that cannot be told. The rewrite runs first, so a cold machine counts against it."""
        original = self.counts.bench.original
        results, fault = self._first_run(rival)
        if self._reference is None:
            expected, own_fault = self._first_run(original)
            if own_fault:
                raise Declined(f"the original failed to run: {own_fault}")
            self._reference = Reference(original, self.trial, self.peers, expected)
        if not (fault or self.counts.bench.settings.verify):  # that compares by itself, and raises
            if (mismatch := self._reference.mismatch(results)) and not mismatch.is_proved:
                raise Unproved(f"its result {mismatch.index} differs, and no input could be moved to tell why")
            fault = str(mismatch or "")
        if fault:
            self.fault = f"{query.module_name(original.module)} gave other results under {rival.name}: {fault}"
            self.faulty_pins = rival.log.chosen
        return not fault

    def race(self, rivals: Sequence[Candidate]) -> Verdict:
        first_runs = np.array([[self._first_runs[identity_of(rival)] for rival in rivals]])
        # The original's first run also plans its FFTs, which takes long only on a GPU.
        is_plain = first_runs[0, 1] >= _ROUT * first_runs[0, 0] > _HEAT_SECONDS / 2 and not rivals[0].target.is_checked
        heats = [first_runs if is_plain or (heat := self._heat(rivals, first_runs.sum())) is None else heat]
        has_lost = self.on_speed and _is_won_by_second(heats[0])
        if has_lost and (heat := self._heat(rivals, np.median(heats[0].sum(1)))) is not None:
            heats.append(heat)
            has_lost = _is_won_by_second(heat)
        costs = np.median(np.concatenate(heats), 0).tolist()
        is_salvage = bool(self._seconds) and not rivals[1].log.fired
        if has_lost and len(heats) == 1 and not is_salvage:  # no time is left for a second heat
            has_lost = costs[0] >= _ROUT * costs[1]
        self._note(rivals, costs, int(has_lost))
        return Verdict(costs, int(has_lost))

    def seconds_of(self, candidate: Candidate) -> tuple[float, float] | None:
        """The original's, and its own."""
        return self._seconds.get(identity_of(candidate)) if candidate.log.fired else None

    def _may_run(self, rival: Candidate) -> bool:
        bench, traffic = self.counts.bench, rival.traffic
        if identity_of(rival) in self._first_runs or not rival.log.fired:
            return False
        if cost.why_unsafe(rival, bench.original, bench.compiler):
            return False
        is_asked = any(map(rival.log.has, cost.ONLY_IF_ASKED))  # chunks in flight need more scratch
        fits = memory.has_room(rival.target, traffic.outputs + traffic.scratch + traffic.fft_scratch)
        return fits and (is_asked or not cost.needs_more_scratch(rival, bench.original))

    def _first_run(self, candidate: Candidate) -> tuple[Results, str]:
        """Its results, or else how it failed on some host."""
        results: Results = []
        seconds, fault, is_full = 0.0, "", False
        try:
            seconds, results = self.trial.run(candidate.executable)
        except jax.errors.JaxRuntimeError as error:
            fault, is_full = first_line(error), memory.ran_out(error)
        times, faults, are_full = zip(*self.peers.gather([seconds, fault, is_full]), strict=True)
        if any(are_full):  # cuFFT's work area is only estimated
            raise (
                Unproved("it ran out of memory") if candidate.log.fired else Declined("the original ran out of memory")
            )
        self._first_runs[identity_of(candidate)] = max(times)
        return results, next(filter(None, faults), "")

    def _heat(self, rivals: Sequence[Candidate], one_round: float) -> np.ndarray | None:
        """None if not one round fits. A first run may be far slower than later ones, so the first round tells."""
        if one_round > (left := RACE_SECONDS - self._spent):
            return None
        seconds = timing.rounds(self.trial, rivals, 1, self.peers)
        wanted = np.clip(_HEAT_SECONDS // seconds.sum(), _FEWEST_ROUNDS, _MOST_ROUNDS)
        if (more := int(min(left / 2 // seconds.sum(), wanted)) - 1) > 0:
            seconds = np.concatenate([seconds, timing.rounds(self.trial, rivals[::-1], more, self.peers)[:, ::-1]])
        self._spent += seconds.sum()
        return seconds

    def _note(self, rivals: Sequence[Candidate], costs: list[float], winner: int) -> None:
        timed = dict(zip(map(identity_of, rivals), costs, strict=True))
        # Between two rewrites, the original's time follows from the first one's earlier heat.
        before, after = self._seconds.get(identity_of(rivals[0]), (1, 1))
        reference = timed.get((), costs[0] * before / after)
        self._seconds |= {identity: (reference, seconds) for identity, seconds in timed.items()}
        if (loser := rivals[1 - winner]).log.fired:
            ratio, other = costs[1 - winner] / costs[winner], rivals[winner].name
            self.counts.bench.notes.lose(loser.name, f"it was timed at {ratio:.2f} times {other}")


def _is_won_by_second(seconds: np.ndarray) -> bool:
    """From [round, rival]."""
    lag, noise = timing.lag(np.log(seconds[:, 0] / seconds[:, 1]))
    return bool(lag > max(noise, np.log(_WIN if len(seconds) >= _FEWEST_ROUNDS else _LONE_WIN)))
