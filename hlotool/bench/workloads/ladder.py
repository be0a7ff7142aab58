"""Single transforms, and one solver from sizes where launches dominate to sizes where memory does."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from hlotool.bench.workloads.workload import Argument, Workload

_ELEMENTS = {"cpu": 1 << 21, "gpu": 1 << 25}  # more than the caches hold
_STEPS = 20


def _split_steps(field: Array, phases: Array) -> Array:
    def step(_: Array, field: Array) -> Array:
        field = jnp.fft.ifft2(kinetic * jnp.fft.fft2(field))
        return field * (1 - 1e-3j * (field.real**2 + field.imag**2))

    kinetic = jnp.exp(1j * phases)
    return lax.fori_loop(0, _STEPS, step, field)


def _solver(name: str, cpu_size: int, gpu_size: int) -> Workload:
    def arguments(edge: int, _: str) -> list[Argument]:
        return [Argument((edge, edge), dtype, P()) for dtype in ("complex64", "float32")]

    summary = f"{_STEPS} steps of a 2-D split-step solver"
    return Workload(name, summary, _split_steps, arguments, cpu_size=cpu_size, gpu_size=gpu_size)


def _transform(name: str, summary: str, fft: Callable[..., Array], dtype: str, axis: int, length: int) -> Workload:
    def arguments(length: int, platform: str) -> list[Argument]:
        return [Argument((max(_ELEMENTS[platform] // length, 1), length)[:: 1 if axis else -1], dtype, P())]

    program = partial(fft, axis=axis)
    return Workload(name, f"{summary} (size: length)", program, arguments, cpu_size=length, gpu_size=length)


LADDER = (
    _transform("fft_rows", "one FFT along rows", jnp.fft.fft, "complex64", 1, 1024),
    _transform("fft_columns", "one FFT across rows", jnp.fft.fft, "complex64", 0, 1024),
    _transform("fft_long_rows", "one FFT along the longest rows", jnp.fft.fft, "complex64", 1, 4096),
    _transform("rfft_rows", "one real FFT along rows", jnp.fft.rfft, "float32", 1, 1024),
    _solver("steps_tiny", 96, 96),
    _solver("steps_small", 128, 256),
    _solver("steps_medium", 256, 1024),
    _solver("steps_large", 1024, 4096),
)
