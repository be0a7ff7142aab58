"""Programs on arrays that are sharded by rows, for which XLA's partitioner moves far more than they need."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import signal
from jax.sharding import PartitionSpec as P

from hlotool.bench.workloads.pencils import ROWS
from hlotool.bench.workloads.workload import Argument, Workload

_BY_ROWS, _WHOLE = P(ROWS), P()
_WIDTH = 384  # of a row that a layer takes


def wave(height: Array) -> Array:
    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        before, now = state
        wide = jnp.pad(now, 1, mode="wrap")
        curvature = wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2] - 4 * now
        return now, 2 * now - before + 0.2 * curvature

    return lax.fori_loop(0, 6, step, (height, height))[1]


def jacobi(u: Array) -> Array:
    return u.at[1:-1, 1:-1].set((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4)


def running_peak(x: Array) -> Array:
    return x - lax.cummax(x, 0)


def smoothed(image: Array, kernel: Array) -> Array:
    return signal.fftconvolve(image, kernel, mode="same")


def mapped(rows: Array, weights: Array) -> Array:
    return lax.map(lambda row: jax.nn.softmax(row @ weights), rows, batch_size=128)


def accumulated(batches: Array, weights: Array) -> Array:
    def add(total: Array, batch: Array) -> tuple[Array, None]:
        return total + jax.grad(lambda w: jnp.sin(batch @ w).mean())(weights), None

    return lax.scan(add, jnp.zeros_like(weights), batches)[0]


def _square(edge: int, _: str) -> list[Argument]:
    return [Argument((edge, edge), "float32", _BY_ROWS)]


def _tall(edge: int, _: str) -> list[Argument]:
    return [Argument((edge, 96), "float32", _BY_ROWS)]


def _line(edge: int, _: str) -> list[Argument]:
    return [Argument((edge * edge,), "complex64", _BY_ROWS)]


def _image_and_kernel(edge: int, platform: str) -> list[Argument]:
    return [*_square(edge, platform), Argument((min(21, edge // 8),) * 2, "float32", _WHOLE)]


def _rows_and_weights(edge: int, _: str) -> list[Argument]:
    return [Argument((4 * edge, _WIDTH), "float32", _BY_ROWS), Argument((_WIDTH,) * 2, "float32", _WHOLE, 0.05)]


def _batches_and_weights(edge: int, _: str) -> list[Argument]:
    return [Argument((12, 32, edge), "float32", P(None, ROWS)), Argument((edge, _WIDTH), "float32", _WHOLE, edge**-0.5)]


def _workload(name: str, summary: str, program: Callable, arguments: Callable, result: P = _BY_ROWS) -> Workload:
    def constrained(*arrays: Array) -> Array:
        return lax.with_sharding_constraint(program(*arrays), result)

    return Workload(name, summary, constrained, arguments, grid=(8, 1), cpu_size=1536, gpu_size=12288, size_step=8)


SHARDED = (
    _workload("sharded_wave", "six steps of a stencil with a periodic pad", wave, _square),
    _workload("sharded_jacobi", "an update of the interior", jacobi, _square),
    _workload("sharded_cummax", "a running maximum along the sharded axis", running_peak, _tall),
    _workload("sharded_fft_1d", "one long FFT", jnp.fft.fft, _line),
    _workload("sharded_convolve", "fftconvolve with a short kernel", smoothed, _image_and_kernel),
    _workload("sharded_map", "lax.map over the sharded axis", mapped, _rows_and_weights),
    _workload("sharded_accumulate", "a gradient summed over batches", accumulated, _batches_and_weights, _WHOLE),
)
