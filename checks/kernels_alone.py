"""Runs a kernel outside XLA, on operands made up for it, and compares with what its description means."""

from collections.abc import Callable
from math import prod

import numpy as np

from hlotool.driver.verification import deviation
from hlotool.kernels import reference
from hlotool.kernels.description import Kernel


def operands_for(kernel: Kernel) -> list[np.ndarray]:
    """One for each buffer. A single integer may be a start, and may lie outside its array."""
    rng, operands = np.random.default_rng(0), []
    for load in kernel.loads:
        low, high = (
            (0, 2) if load.element == "i1" else (-3, 9) if load.element[0] == "i" and load.bytes <= 8 else (0.5, 2.5)
        )
        for _ in load.buffers:
            real, imaginary = rng.uniform(low, high, (2, load.buffer_size))
            values = real + 1j * imaginary if load.parts == 2 else real if load.element[0] == "f" else real.astype(int)
            operands.append(values.astype(reference.dtype_of(load)))
    return operands


def check(kernel: Kernel, run: Callable[[list[np.ndarray], np.ndarray], np.ndarray]) -> None:
    """`run` takes the operands and what the result holds beforehand, and gives what it holds afterwards."""
    operands, rows, store = operands_for(kernel), np.arange(prod(kernel.batch)), kernel.store

    def read(load: int, offsets: np.ndarray) -> np.ndarray:
        return np.concatenate([operands[buffer] for buffer in kernel.loads[load].buffers])[offsets]

    before = np.zeros(store.buffer_size * len(store.buffers), reference.dtype_of(store))
    before = before if kernel.overwritten is None else operands[kernel.overwritten].copy()
    wanted = before.copy()
    wanted[reference.offsets(kernel, store, rows, read)] = reference.stored(kernel, rows, read)
    found = deviation.between(wanted, run(operands, before))
    allowed = 1e-4 if "f32" in (kernel.precision, store.element) else 1e-12
    assert found.finite == wanted.size and found.relative <= allowed, f"{kernel}: off by {found.relative:.1e}"
