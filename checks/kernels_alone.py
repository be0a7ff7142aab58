"""Runs a kernel outside XLA, on operands made up for it, and compares with what its description means."""

from collections.abc import Callable

import numpy as np

from hlotool.kernels import calls, reference
from hlotool.kernels.description import Kernel

_TOLERANCES = {"f64": 1e-12, "f32": 1e-4, "f16": 2e-3, "bf16": 2e-2}
_FLIPPED = 0.02  # of integers and masks, which rounding may move

Run = Callable[[list[np.ndarray], list[np.ndarray]], list[np.ndarray]]
"""Takes the operands' buffers and what the results' hold beforehand, and gives what those hold afterwards."""


def operands_for(kernel: Kernel) -> list[np.ndarray]:
    """One for each buffer. A start may lie outside its array."""
    rng, operands = np.random.default_rng(0), []
    starts = {kernel.accesses[shift.access].array: shift.most for x in kernel.accesses for shift in x.shifts}
    for number, array in enumerate(kernel.operands):
        low, high = (0, 2) if array.element == "i1" else (-3, starts[number] + 3) if number in starts else (0.5, 2.5)
        for _ in kernel.buffers_of(number):
            real, imaginary = rng.uniform(low, high, (2, kernel.buffer_size(number)))
            values = real + 1j * imaginary if array.parts == 2 else real if "f" in array.element else real.astype(int)
            operands.append(values.astype(reference.dtype_of(array)))
    return operands


def check(kernel: Kernel, run: Run, operands: list[np.ndarray] | None = None) -> None:
    operands, first = operands or operands_for(kernel), len(kernel.operands)

    def whole(buffers: list[np.ndarray], array: int) -> np.ndarray:
        return np.concatenate([buffers[place] for place in kernel.buffers_of(array)])

    before = [np.zeros(buffer.size, reference.dtype_of(buffer)) for buffer in calls.buffers(kernel)[1]]
    for new, old in calls.aliased_buffers(kernel).items():
        before[new] = operands[old].copy()
    wanted = {array: whole(before, array) for array in range(first, len(kernel.arrays))}
    rows = np.arange(reference.independent_rows(kernel))
    for array, offsets, values in reference.written(kernel, rows, lambda x, offsets: whole(operands, x)[offsets]):
        wanted[array][offsets] = values
    after = run(operands, before)
    for array, values in wanted.items():
        _compare(kernel, kernel.arrays[array].element, values, whole(after, array))


def _compare(kernel: Kernel, element: str, wanted: np.ndarray, found: np.ndarray) -> None:
    if element not in _TOLERANCES:
        assert np.mean(wanted != found) <= _FLIPPED, f"{kernel}: {np.mean(wanted != found):.0%} of its integers differ"
        return
    wanted, found = (x.astype(complex).view(float) for x in (wanted, found))
    is_finite = np.isfinite(wanted)
    assert np.array_equal(is_finite, np.isfinite(found)), f"{kernel}: other values are finite"
    scale = np.abs(wanted[is_finite]).max(initial=0) or 1
    error = np.abs(wanted[is_finite] / scale - found[is_finite] / scale).max(initial=0)
    allowed = max(_TOLERANCES[x] for x in (kernel.precision, element, *{"f32"} & set(kernel.elements)))
    assert error <= allowed, f"{kernel}: off by {error:.1e}"
