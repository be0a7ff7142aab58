"""Two ways to tell which of some compiled programs is best: timing them, and counting.

Candidates come simplest first.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hlotool.driver.cost import TIE, Candidate
from hlotool.driver.verification import deviation, memory, repeating
from hlotool.errors import first_line
from hlotool.ir import query
from hlotool.xla import calls
from hlotool.xla.calls import Call
from hlotool.xla.peers import Peers
from hlotool.xla.trial import Trial

_MOST_ROUNDS = 200
_RACE_SHARE = 0.05  # of the budget, for one race
_LONGEST_RACE_SECONDS = 1.0
_SMALLEST_WIN = 0.03


@dataclass(frozen=True)
class Verdict:
    costs: list[float]
    winner: int  # the first that no other beats clearly


class Counting:
    times = False

    def is_right(self, candidate: Candidate) -> bool:
        return True

    def race(self, candidates: Sequence[Candidate]) -> Verdict:
        costs = [candidate.cost for candidate in candidates]
        return Verdict(costs, next(index for index, cost in enumerate(costs) if cost * (1 - TIE) <= min(costs)))


@dataclass
class Timing:
    trial: Trial
    reference: Candidate
    peers: Peers
    budget: float
    fewest_rounds: int = 5
    times = True
    _expected: list[list[np.ndarray]] = field(default_factory=list)

    def is_right(self, candidate: Candidate) -> bool:
        self._expected = self._expected or self.trial.results(self.reference.executable)
        return not deviation.first_mismatch(self._expected, self.trial.results(candidate.executable), self.peers)

    def race(self, candidates: Sequence[Candidate]) -> Verdict:
        start = time.perf_counter()
        for candidate in candidates:
            self.trial.seconds(candidate.executable)
        one_round = max(self.peers.gather(time.perf_counter() - start))
        allowed = min(self.peers.gather(min(_RACE_SHARE * self.budget, _LONGEST_RACE_SECONDS)))
        seconds = np.zeros((int(np.clip(allowed / one_round, self.fewest_rounds, _MOST_ROUNDS)), len(candidates)))
        for turn, row in enumerate(seconds):
            for index in np.roll(range(len(candidates)), turn):
                row[index] = self.trial.seconds(candidates[index].executable)
        return verdict_on(np.max(self.peers.gather(seconds.tolist()), 0))


Judge = Counting | Timing


def verdict_on(seconds: np.ndarray) -> Verdict:
    """From [round, candidate]. Ratios within a round cancel the machine's drift."""
    logs = np.log(seconds)
    relative = logs - logs.mean(1, keepdims=True)
    behind = logs - logs[:, [np.median(relative, 0).argmin()]]
    lag = np.median(behind, 0)
    # Twice the standard error of a median, from the median absolute deviation.
    noise = 2 * 1.25 * 1.48 * np.median(np.abs(behind - lag), 0) / np.sqrt(len(seconds))
    return Verdict(np.median(seconds, 0).tolist(), int(np.argmax(lag <= np.maximum(noise, _SMALLEST_WIN))))


def trial_of(original: Candidate, call: Call | None) -> Trial | str:
    """On the call's arrays, or else on noise. A text says why the program cannot be timed."""
    main, call = query.entry_function(original.module), call if call and calls.SEAM.works() else None
    if obstacle := _obstacle(original, call):
        return obstacle
    try:
        if call is None:
            return Trial.with_noise(main, original.executable, original.target)
        return Trial.with_inputs(main, call.inputs_of(original.executable))
    except Exception as error:
        return f"its inputs cannot be made: {first_line(error)}"


def _obstacle(original: Candidate, call: Call | None) -> str | None:
    if reason := repeating.obstacle(original):
        return reason
    loops = (op for body in original.hlo.computations.values() for op in body.values() if op.opcode == "while")
    if call is None and any("known_trip_count" not in loop.attributes for loop in loops):
        return "a loop might never end on random inputs"
    expected_results = original.traffic.outputs * len(original.target.local_devices)
    lack = memory.shortfall(original.target, memory.of_one_call(original.executable), expected_results)
    return lack and f"timing it {lack}"
