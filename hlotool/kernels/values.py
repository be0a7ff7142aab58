"""A kernel's values as NumPy arrays, for the interpreter."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from hlotool.kernels.description import DTYPES, Array

Read = Callable[[int, np.ndarray], np.ndarray]
"""Gives the elements at these offsets in the operand of that number."""


class Written(NamedTuple):
    """What one store does. Both arrays are [row, index]."""

    array: int
    offsets: np.ndarray
    values: np.ndarray


def dtype_of(array: Array) -> np.dtype:
    return _dtype(array.element) if array.parts == 1 else np.dtype(f"c{array.item_bytes}")


def _dtype(element: str) -> np.dtype:
    return np.dtype({"i1": bool, "bf16": ml_dtypes.bfloat16}.get(element, DTYPES[element]))


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.stack(parts, -1).view(f"c{2 * parts[0].itemsize}")[..., 0]


def part_of(values: np.ndarray, part: int) -> np.ndarray:
    return values if values.dtype.kind != "c" else values.imag if part else values.real


def converted(values: np.ndarray, element: str) -> np.ndarray:
    """As XLA does: a float saturates in an integer, and NaN becomes 0."""
    dtype = _dtype(element)
    if dtype.kind in "iu" and values.dtype.kind == "f":
        values = np.nan_to_num(values.astype(np.longdouble)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)
