"""Times compiled programs side by side, and tells a win from noise."""

from collections.abc import Sequence

import numpy as np

from hlotool.driver.cost import Candidate
from hlotool.driver.search import Verdict
from hlotool.driver.verification import memory, repeating
from hlotool.errors import first_line
from hlotool.ir import query
from hlotool.xla.devices.peers import Peers
from hlotool.xla.execution.trial import Trial
from hlotool.xla.intercepting import calls
from hlotool.xla.intercepting.calls import Call

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 200
_SMALLEST_WIN = 0.03


def rounds(trial: Trial, rivals: Sequence[Candidate], count: int, peers: Peers) -> np.ndarray:
    """Seconds by [round, rival], on the slowest host. Each round starts with another rival."""

    def timed() -> list[list[float]]:
        seconds = np.zeros((count, len(rivals)))
        for turn, row in enumerate(seconds):
            for index in np.roll(range(len(rivals)), turn):
                row[index] = trial.run(rivals[index].executable)[0]
        return seconds.tolist()

    return np.max(peers.each(timed), 0)


def race(trial: Trial, rivals: Sequence[Candidate], seconds: float, peers: Peers) -> Verdict:
    """For about that long, after a round that warms them up."""
    count = min(peers.gather(seconds)) / rounds(trial, rivals, 1, peers).sum()
    return verdict_on(rounds(trial, rivals, int(np.clip(count, _FEWEST_ROUNDS, _MOST_ROUNDS)), peers))


def lag(log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median over the rounds, and twice its standard error, from the median absolute deviation."""
    median = np.median(log_ratios, 0)
    return median, 2 * 1.25 * 1.48 * np.median(np.abs(log_ratios - median), 0) / np.sqrt(len(log_ratios))


def verdict_on(seconds: np.ndarray) -> Verdict:
    """The first rival that no other beats clearly wins. Ratios within a round cancel the machine's drift."""
    logs = np.log(seconds)
    fastest = np.median(logs - logs.mean(1, keepdims=True), 0).argmin()
    behind, noise = lag(logs - logs[:, [fastest]])
    return Verdict(np.median(seconds, 0).tolist(), int(np.argmax(behind <= np.maximum(noise, _SMALLEST_WIN))))


def trial_of(original: Candidate, call: Call | None, trusts_callbacks: bool = False) -> Trial | str:
    """On the call's arrays, or else on noise. A text says why the program cannot be timed."""
    main, call = query.entry_function(original.module), call if call and calls.SEAM.works() else None
    if obstacle := repeating.obstacle(original, trusts_callbacks) or _obstacle(original, call):
        return obstacle
    try:
        if call is None:
            return Trial.with_noise(main, original.executable, original.target)
        return Trial.with_inputs(main, call.inputs_of(original.executable, main))
    except Exception as error:
        return f"its inputs cannot be made: {first_line(error)}"


def _obstacle(original: Candidate, call: Call | None) -> str | None:
    if call is None and original.traffic.guesses_trips:
        return "a loop might never end on random inputs"
    expected_results = original.traffic.outputs * len(original.target.local_devices)
    lack = memory.shortfall(original.target, memory.of_one_call(original.executable), expected_results)
    return lack and f"timing it {lack}"
