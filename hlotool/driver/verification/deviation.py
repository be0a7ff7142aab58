"""How far one array is from another. Tuning, verifying, the benchmark and the long checks all compare with this."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import jax.numpy as jnp
import numpy as np

from hlotool.xla.devices.peers import Peers

_CHUNK = 1 << 20  # elements

Blocks = Sequence[np.ndarray]


@dataclass(frozen=True)
class Deviation:
    largest: float  # infinite where only the expected value is finite. Being finite where that is not is no error
    scale: float  # the largest finite magnitude that was expected
    at: tuple[int, ...]
    finite: int  # how many expected values say anything
    squares: Sequence[float]  # summed, of the errors and of the finite expected values

    @property
    def relative(self) -> float:
        """To the scale, because an FFT's rounding errors fall evenly on its large and small outputs."""
        if self.scale:
            return self.largest / self.scale
        return np.inf if self.largest else 0.0

    @property
    def in_two_norm(self) -> float:
        return (self.squares[0] / (self.squares[1] or 1.0)) ** 0.5


def usual_tolerance(dtype: np.dtype) -> float:
    """Half of a float's digits, and all of an integer's."""
    return float(jnp.finfo(dtype).eps) ** 0.5 if jnp.issubdtype(dtype, jnp.inexact) else 0.0


def between(expected: np.ndarray, actual: np.ndarray) -> Deviation:
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    flat_expected, flat_actual = expected.reshape(-1), actual.reshape(-1)
    largest, scale, position, finite, squares = 0.0, 0.0, 0, 0, np.zeros(2)
    for start in range(0, expected.size, _CHUNK):
        wanted, got = flat_expected[start : start + _CHUNK], flat_actual[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            differs = wanted != got
            wanted, got = wanted.astype(wide), got.astype(wide)
            errors = np.nan_to_num(np.abs(wanted - got), nan=np.inf, posinf=np.inf)
            magnitudes = np.abs(wanted[np.isfinite(wanted)])
        if expected.dtype.kind in "iu":
            errors = np.maximum(errors, 1)  # a double cannot hold every 64-bit integer
        errors[~differs | np.isnan(wanted) | (np.isinf(wanted) & np.isfinite(got))] = 0
        scale, finite = max(scale, float(magnitudes.max(initial=0))), finite + magnitudes.size
        with np.errstate(over="ignore"):
            squares += np.square(errors).sum(), np.square(magnitudes).sum()
        if errors.max() > largest:
            largest, position = float(errors.max()), start + int(errors.argmax())
    at = np.unravel_index(position, expected.shape) if expected.size else ()
    return Deviation(largest, scale, tuple(map(int, at)), finite, squares.tolist())


def between_blocks(expected: Blocks, actual: Blocks, peers: Peers | None = None) -> Deviation:
    """The blocks of one array share a scale, on all hosts, since one of them may hold nothing but rounding errors."""
    found = [between(*pair) for pair in zip(expected, actual, strict=True)]
    if peers:
        found = [Deviation(*fields) for host in peers.gather(list(map(astuple, found))) for fields in host]
    worst = max(found, key=lambda block: block.largest)
    scale, finite = max(block.scale for block in found), sum(block.finite for block in found)
    return replace(worst, scale=scale, finite=finite, squares=np.sum([x.squares for x in found], 0).tolist())


def first_mismatch(expected: Sequence[Blocks], actual: Sequence[Blocks], peers: Peers) -> tuple[int, Deviation] | None:
    """Which result of a program is off by more than the usual tolerance, and how."""
    for index, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        if (found := between_blocks(wanted, got, peers)).relative > usual_tolerance(wanted[0].dtype):
            return index, found
    return None
