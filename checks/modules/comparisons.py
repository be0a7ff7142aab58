"""The `check.*` custom calls, with the meaning that StableHLO's interpreter gives each."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

_MOST_ULPS = 3
_TOLERANCE = 0.001  # absolute


def mismatch(check: str, actual: np.ndarray, expected: np.ndarray) -> str | None:
    """None if the check holds."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{check}: {actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
    holds = COMPARISONS[check] if jnp.issubdtype(actual.dtype, jnp.inexact) else np.equal
    parts = (np.real, np.imag) if actual.dtype.kind == "c" else (np.asarray,)
    with np.errstate(all="ignore"):
        agrees = np.all([holds(part(actual).ravel(), part(expected).ravel()) for part in parts], axis=0)
    if agrees.all():
        return None
    first = agrees.argmin()
    return f"{check}: element {first} is {actual.flat[first]!s}, not {expected.flat[first]!s}"


def _almost_equal(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    near = (np.signbit(got) == np.signbit(wanted)) & (np.abs(got - wanted) <= _TOLERANCE)
    return near | _same(got, wanted)


def _close(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    near = np.isfinite(actual) & np.isfinite(expected) & (np.abs(_rank(actual) - _rank(expected)) <= _MOST_ULPS)
    return near | _same(actual, expected)


def _same(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (actual == expected) | (np.isnan(actual) & np.isnan(expected))


def _rank(values: np.ndarray) -> np.ndarray:
    """How many floats from zero each lies. Python's integers, since differences can pass 64 bits."""
    steps = np.abs(values).view(f"u{values.itemsize}").astype(object)
    return np.where(np.signbit(values), -steps, steps)


COMPARISONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "check.expect_eq": np.equal,
    "check.expect_almost_eq": _almost_equal,
    "check.expect_close": _close,
}
