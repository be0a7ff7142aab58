"""Interleaved timing, so that a drift in the machine's speed reaches every contender alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hlotool.bench.measuring.harness import Harness, show_in_terminal

Sample = TypeVar("Sample")


@dataclass(frozen=True)
class Times:
    """In seconds."""

    min: float
    median: float
    max: float
    spread: float  # the range of the middle half, over the median
    samples: list[float]


@dataclass(frozen=True)
class Ratio:
    """The quartiles of a ratio that is taken round by round."""

    low: float
    median: float
    high: float

    @property
    def is_tie(self) -> bool:
        return self.low <= 1 <= self.high


def times_of(samples: Sequence[float]) -> Times:
    low, median, high = np.percentile(samples, [25, 50, 75]).tolist()
    return Times(min(samples), median, max(samples), (high - low) / median if median else 0.0, list(samples))


def ratio_of(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    return Ratio(*np.percentile(np.divide(numerators, denominators), [25, 50, 75]).tolist())


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def interleaved(
    samplers: Mapping[str, Callable[[], Sample]], usual_rounds: int, harness: Harness
) -> dict[str, list[Sample]]:
    """Takes one sample from each in every round. The first to go rotates."""
    names, rounds = list(samplers), harness.settings.runs or usual_rounds
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    harness.step(f"timing {rounds} rounds")
    for round_ in range(rounds):
        show_in_terminal(f"{harness.subject}: round {round_ + 1} of {rounds}")
        first = round_ % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(samplers[name]())
    return samples
