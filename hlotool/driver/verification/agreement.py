"""Whether a rewrite gives the original's results on real inputs. Large arrays are compared where they lie.

A difference beyond the usual tolerance may be chaos, a flipped comparison or a result that is all rounding. Those show
in the original too when its inputs move by their last bits, and a fault does not.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hlotool.driver.cost import Candidate
from hlotool.errors import Declined
from hlotool.xla.devices.peers import Peers
from hlotool.xla.execution.trial import Results, Trial

_LARGEST_ON_HOST = 1 << 18  # elements. Fewer take less time than compiling for them
# Each in ulps, with how many times its spread is allowed. Larger ones also find flips that the first is too rare to.
_NUDGES = ((1, 64), (16, 8), (64, 4), (64, 4))
_NUDGING_SECONDS = 1.0
_FEW_FLIPS = 0.01  # of an integer result, that pass for rounding where no input can be moved


class Gap(NamedTuple):
    """Of one result, where the expected value is finite. Unequal integers differ by 1."""

    largest: float
    total: float
    scale: float  # the largest expected magnitude
    lost: float  # how many elements are finite only as expected
    size: float


@dataclass(frozen=True)
class Mismatch:
    index: int
    gap: Gap
    is_proved: bool = True  # else there was no spread to hold it against

    def __str__(self) -> str:
        if self.gap.lost:
            return f"{self.gap.lost:.0f} values of result {self.index} are finite only in the original"
        return f"result {self.index} is off by {self.gap.largest:.3g}, far more than rounding its inputs changes it"


@dataclass
class Reference:
    """The original's results. Every host must ask it the same, and gets the same answer."""

    original: Candidate
    trial: Trial
    peers: Peers
    results: Results

    def mismatch(self, results: Results) -> Mismatch | None:
        """Empties `results`, to make room for further runs. Raises `Declined` if they cannot be compared."""
        gaps = self._gaps(results)
        results.clear()
        tolerances = (self._resolution(blocks[0].dtype) ** 0.5 for blocks in self.results)
        doubts = {
            index: gap
            for index, (gap, tolerance) in enumerate(zip(gaps, tolerances, strict=True))
            if gap.lost or gap.largest > tolerance * gap.scale
        }
        if doubts and not any(self._resolution(array.dtype) for array in self.trial.inputs):
            unlike = ((index, gap) for index, gap in doubts.items() if not self._is_few_flips(index, gap))
            return next((Mismatch(index, gap, is_proved=bool(gap.lost)) for index, gap in unlike), None)
        spent = 0.0
        for seed, (ulps, margin) in enumerate(_NUDGES):
            if not doubts or spent > _NUDGING_SECONDS:
                break
            try:
                seconds, spreads = self._spreads(ulps, seed)
            except Declined:
                return Mismatch(*next(iter(doubts.items())), is_proved=False)
            spent += seconds
            doubts = {index: gap for index, gap in doubts.items() if not _explains(spreads[index], gap, margin)}
        return next((Mismatch(*doubt) for doubt in doubts.items()), None)

    def _is_few_flips(self, index: int, gap: Gap) -> bool:
        return not self._resolution(self.results[index][0].dtype) and gap.total <= _FEW_FLIPS * gap.size

    def _spreads(self, ulps: int, seed: int) -> tuple[float, list[Gap]]:
        """With the seconds of the run. No host launches unless all have their inputs."""
        trials, runs = list[Trial](), list[tuple[float, Results]]()
        self.peers.each(lambda: trials.append(self._nudged(ulps, seed)))
        self.peers.each(lambda: runs.append(trials.pop().run(self.original.executable)))
        return max(self.peers.gather(runs[0][0])), self._gaps(runs[0][1])

    def _gaps(self, results: Results) -> list[Gap]:
        """The blocks of one result share a scale, on all hosts, since one may hold nothing but rounding errors."""

        def own() -> list[list[list[float]]]:
            with _plain_jax():
                pairs = (zip(*pair, strict=True) for pair in zip(self.results, results, strict=True))
                started = [[(*_computed(_gap, *blocks), blocks[0].size) for blocks in result] for result in pairs]
                return [np.array(jax.device_get(result), float).tolist() for result in started]

        found = (np.concatenate(hosts) for hosts in zip(*self.peers.each(own), strict=True))
        return [Gap(x[:, 0].max(), x[:, 1].sum(), x[:, 2].max(), x[:, 3].sum(), x[:, 4].sum()) for x in found]

    def _resolution(self, dtype: np.dtype) -> float:
        """An ulp of 1. Doubles that pass through single precision have only its digits."""
        if not jnp.issubdtype(dtype, jnp.inexact):
            return 0.0
        is_mixed = jnp.finfo(dtype).bits == 64 and re.search(r"\b(?:f32|c64)\[\d", self.original.text)
        return float(jnp.finfo(np.float32 if is_mixed else dtype).eps)

    def _nudged(self, ulps: int, seed: int) -> Trial:
        def nudged(number: int, array: jax.Array) -> jax.Array:
            if not (ulp := self._resolution(array.dtype)):
                return array
            step = np.float32(min(ulps * ulp, max(ulp, ulp**0.5 / 8)))
            blocks, salt = [shard.data for shard in array.addressable_shards], np.uint32(number * len(_NUDGES) + seed)
            moved = [jax.device_put(_computed(_nudge, block, step, salt), block.format) for block in blocks]
            return jax.make_array_from_single_device_arrays(array.shape, array.sharding, moved)

        with _plain_jax():
            return replace(self.trial, inputs=[nudged(*each) for each in enumerate(self.trial.inputs)])


def _explains(spread: Gap, gap: Gap, margin: int) -> bool:
    if spread.lost:
        return gap.lost <= margin * spread.lost
    return not gap.lost and gap.largest <= margin * spread.largest and gap.total <= margin * spread.total


def _gap(xp: Any, expected: Any, actual: Any) -> Sequence[Any]:
    if not jnp.issubdtype(expected.dtype, jnp.inexact):
        count = xp.sum(expected != actual)
        return count > 0, count, 0, 0

    def size(x: Any) -> Any:
        return xp.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)

    if expected.dtype.itemsize < 4:
        expected, actual = expected.astype(np.float32), actual.astype(np.float32)
    is_known, is_kept = xp.isfinite(expected), xp.isfinite(actual)
    errors, sizes = xp.where(is_known & is_kept, size(expected - actual), 0), xp.where(is_known, size(expected), 0)
    return errors.max(initial=0), errors.sum(), sizes.max(initial=0), xp.sum(is_known & ~is_kept)


def _nudge(xp: Any, x: Any, step: Any, salt: Any) -> Any:
    """Up or down by a hash of the index, so that the copies of a replicated block stay equal."""
    bits = xp.arange(x.size, dtype=np.uint32) + (salt << np.uint32(20))
    for _ in range(2):
        bits = (bits ^ bits >> np.uint32(15)) * np.uint32(0x9E3779B1)
    steps = xp.where(bits >> np.uint32(31), step, -step).reshape(x.shape)
    wide = x.astype(np.float32) if x.dtype.itemsize < 4 else x
    return xp.where(xp.isfinite(wide), wide + wide * steps, wide).astype(x.dtype)


def _computed(function: Callable[..., Any], *operands: Any) -> Any:
    if operands[0].size > _LARGEST_ON_HOST:
        return _jitted(function)(*operands)
    with np.errstate(all="ignore"):
        return function(np, *map(np.asarray, operands))


@cache
def _jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(partial(function, jnp))


@contextmanager
def _plain_jax() -> Iterator[None]:
    with jax.enable_x64(), jax.set_mesh(None), jax.transfer_guard("allow"), jax.numpy_dtype_promotion("standard"):
        yield
