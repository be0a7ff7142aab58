"""How PTX rounds: conversions, fused products, and flushing to zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_TO_WHOLE: dict[str, Any] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def flushed(x: np.ndarray) -> np.ndarray:
    return np.where(abs(x) < np.finfo(x.dtype).tiny, x * 0, x) if x.dtype.kind == "f" else x


def converted(x: np.ndarray, dtype: np.dtype, modifiers: Sequence[str]) -> np.ndarray:
    """Without a modifier, a float is rounded to the nearest."""
    for modifier in modifiers:
        if modifier in _TO_WHOLE:
            x = _TO_WHOLE[modifier](x)
        elif modifier in ("rz", "rm", "rp"):
            nearest = x.astype(dtype)
            x = _directed(nearest, x.astype(np.longdouble) - nearest, modifier)
        else:
            assert modifier == "sat", f"unknown PTX: cvt.{modifier}"
            x = np.where(x > 0, np.minimum(x, 1), 0) if dtype.kind == "f" else _saturated(x, dtype)
    return _saturated(x, dtype) if x.dtype.kind == "f" and dtype.kind != "f" else x.astype(dtype)


def fused(a: np.ndarray, b: np.ndarray, c: np.ndarray, direction: str = "rn") -> np.ndarray:
    """`a * b + c`. libdevice finds the errors of products with it, so none of the product's bits may be lost."""
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    product: np.ndarray = a.astype(wide) * b
    total = product + c
    if direction == "rn" and wide is np.float64:
        return total.astype(a.dtype)
    lost = (product - (total - (total - product))) + (c - (total - product))
    if wide is np.longdouble:
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        lost += a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    lost = np.where(np.isfinite(lost), lost, 0)
    nearest = np.where(lost == 0, total, total + lost).astype(a.dtype)
    return nearest if direction == "rn" else _directed(nearest, total - nearest + lost, direction)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of an f64, so short that their products are exact."""
    high = (x.view("u8") >> 27 << 27).view("f8").astype(np.longdouble)
    return high, x - high


def _directed(nearest: np.ndarray, remainder: np.ndarray, direction: str) -> np.ndarray:
    goal = np.full_like(nearest, {"rz": 0, "rm": -np.inf, "rp": np.inf}[direction])
    is_past = np.where(goal > nearest, remainder > 0, remainder < 0)
    return np.where(is_past, np.nextafter(nearest, goal), nearest)


def _saturated(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """NaN gives only the top bit where either type has 64 bits, and else zero."""
    limits = np.iinfo(dtype)
    for_nan = np.array(1 << limits.bits - 1 if 8 in (x.itemsize, dtype.itemsize) else 0).astype(dtype)
    return np.where(x != x, for_nan, x.astype(np.longdouble).clip(limits.min, limits.max).astype(dtype))
