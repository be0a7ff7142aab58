"""How far one array is from another."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import jax.numpy as jnp
import numpy as np

from hlotool.xla.peers import Peers

_CHUNK = 1 << 20  # elements


@dataclass(frozen=True)
class Deviation:
    largest: float  # infinite where only one side is NaN or infinite
    scale: float  # the largest finite magnitude that was expected
    at: tuple[int, ...]
    finite: int  # how many expected values say anything

    @property
    def relative(self) -> float:
        """To the scale, because an FFT's rounding errors fall evenly on its large and small outputs."""
        if self.scale:
            return self.largest / self.scale
        return np.inf if self.largest else 0.0


def usual_tolerance(dtype: np.dtype) -> float:
    """Half of a float's digits, and all of an integer's."""
    return float(jnp.finfo(dtype).eps) ** 0.5 if jnp.issubdtype(dtype, jnp.inexact) else 0.0


def between(expected: np.ndarray, actual: np.ndarray) -> Deviation:
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    flat_expected, flat_actual = expected.reshape(-1), actual.reshape(-1)
    largest, scale, position, finite = 0.0, 0.0, 0, 0
    for start in range(0, expected.size, _CHUNK):
        wanted, got = flat_expected[start : start + _CHUNK], flat_actual[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            differs = wanted != got
            wanted, got = wanted.astype(wide), got.astype(wide)
            errors = np.nan_to_num(np.abs(wanted - got), nan=np.inf, posinf=np.inf)
            magnitudes = np.abs(wanted[np.isfinite(wanted)])
        if expected.dtype.kind in "iu":
            errors = np.maximum(errors, 1)  # a double cannot hold every 64-bit integer
        errors[~differs | (np.isnan(wanted) & np.isnan(got))] = 0
        scale, finite = max(scale, float(magnitudes.max(initial=0))), finite + magnitudes.size
        if errors.max() > largest:
            largest, position = float(errors.max()), start + int(errors.argmax())
    at = np.unravel_index(position, expected.shape) if expected.size else ()
    return Deviation(largest, scale, tuple(map(int, at)), finite)


def between_blocks(
    expected: Sequence[np.ndarray], actual: Sequence[np.ndarray], peers: Peers | None = None
) -> Deviation:
    """The blocks of one array share a scale, on all hosts, since one of them may hold nothing but rounding errors."""
    found = [between(*pair) for pair in zip(expected, actual, strict=True)]
    if peers:
        found = [Deviation(*fields) for host in peers.gather(list(map(astuple, found))) for fields in host]
    worst = max(found, key=lambda block: block.largest)
    return replace(worst, scale=max(block.scale for block in found), finite=sum(block.finite for block in found))
