"""The cost of calling a function that is already compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import hlotool
from hlotool.bench.measuring import timing
from hlotool.bench.measuring.harness import Harness
from hlotool.bench.results import BASELINE, DEFAULT, Overhead

_ROUNDS = 31
_CASES = (("one array", 1, 2000), ("tree of 500 arrays", 500, 20))  # a name, arrays, and calls in a sample


def measure(harness: Harness) -> list[Overhead]:
    rows = []
    for name, count, calls in _CASES:
        leaves = [jax.device_put(np.full(8, index, np.float32), harness.machine.devices[0]) for index in range(count)]
        tree = leaves[0] if count == 1 else {f"leaf{index}": leaf for index, leaf in enumerate(leaves)}
        functions = {
            BASELINE: jax.jit(_first_plus_last, keep_unused=True),
            DEFAULT: hlotool.jit(_first_plus_last, keep_unused=True, cache=False),
        }
        samplers = {who: partial(_seconds_per_call, function, tree, calls) for who, function in functions.items()}
        for sampler in samplers.values():
            sampler()
        samples = timing.interleaved(samplers, _ROUNDS, harness.about(name))
        timed: dict[str, Any] = {who: timing.times_of(seconds) for who, seconds in samples.items()}
        rows.append(Overhead(name, timed | {"ratio": timing.ratio_of(samples[DEFAULT], samples[BASELINE])}))
    return rows


def _first_plus_last(tree: Any) -> jax.Array:
    """Next to no work, so that the call is all there is to time."""
    leaves = jax.tree.leaves(tree)
    return leaves[0] + leaves[-1]


def _seconds_per_call(function: Callable[[Any], jax.Array], tree: Any, calls: int) -> float:
    def repeat() -> None:
        for _ in range(calls):
            result = function(tree)
        result.block_until_ready()

    return timing.seconds_of(repeat) / calls
