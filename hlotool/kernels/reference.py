"""What a description means, in NumPy. Generated code is checked against this."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from hlotool.kernels.description import DTYPES, Access, Fourier, Kernel, Sweep

Read = Callable[[int, np.ndarray], np.ndarray]
"""Gives the elements at these offsets in the load of that number."""
Transform = Callable[[Fourier, np.ndarray], np.ndarray]
"""Of rows, with no scaling."""

_NUMPY_NAMES = {"negate": "negative", "select": "where", "convert": "asarray", "not": "logical_not"}
_NUMPY_NAMES |= {"and": "logical_and", "or": "logical_or", "EQ": "equal", "NE": "not_equal", "LT": "less"}
_NUMPY_NAMES |= {"LE": "less_equal", "GT": "greater", "GE": "greater_equal"}


def dtype_of(access: Access) -> np.dtype:
    if access.element == "i1":
        return np.dtype(bool)
    return np.dtype(DTYPES[access.element] if access.parts == 1 else f"c{access.item_bytes}")


def numpy_transform(fourier: Fourier, rows: np.ndarray) -> np.ndarray:
    norm = "forward" if fourier.type.startswith("I") else "backward"
    return getattr(np.fft, fourier.type.lower())(rows, fourier.length, norm=norm)


def offsets(kernel: Kernel, access: Access, rows: np.ndarray, read: Read) -> np.ndarray:
    """As [row, index]. Rows are numbered through the batch."""
    starts = np.array(access.strides) @ np.unravel_index(rows, kernel.batch)
    for load, stride, most in access.shifts:
        starts += np.clip(read(load, np.zeros(1, int)).item(), 0, most) * stride
    return starts[:, None] + access.filled_rows


def stored(kernel: Kernel, rows: np.ndarray, read: Read, transform: Transform = numpy_transform) -> np.ndarray:
    """What the kernel stores for these rows, as [row, index]."""
    values = np.zeros((len(rows), 0))
    with np.errstate(all="ignore"):
        for sweep, fourier in zip_longest(kernel.sweeps, kernel.transforms):
            loaded = {n: read(n, offsets(kernel, kernel.loads[n], rows, read)) for n in sweep.loads}
            values = _joined(_swept(sweep, loaded, values))
            values = transform(fourier, values) if fourier else values
    return values


def _swept(sweep: Sweep, loaded: dict[int, np.ndarray], transformed: np.ndarray) -> list[np.ndarray]:
    values: list[np.ndarray] = []
    for step in sweep.steps:
        if step.op in ("load", "transformed"):
            origin, part = step.value
            value = loaded[origin] if step.op == "load" else transformed[:, [index or 0 for index in origin]]
            value = value.imag if part else value.real
        elif step.op in ("constant", "where"):
            value = np.array(step.value)
        else:
            value = getattr(np, _NUMPY_NAMES.get(step.op, step.op))(*(values[i] for i in step.operands))
        values.append(np.broadcast_to(value, (len(transformed), sweep.length)).astype(DTYPES[step.element]))
    return [values[result] for result in sweep.results]


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.stack(parts, -1).view(f"c{2 * parts[0].itemsize}")[..., 0]
