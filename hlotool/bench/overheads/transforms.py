"""FFTs of one array on one core, beside whichever of FFTW, MKL and ducc0 are installed, and beside a plain copy."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

import hlotool
from hlotool.bench.measuring import timing
from hlotool.bench.measuring.harness import Harness
from hlotool.bench.measuring.isolation import in_fresh_process
from hlotool.bench.results import BASELINE, COPY, DEFAULT, Overhead
from hlotool.errors import HlotoolError

_ROUNDS = 15
_TOLERANCE = 1e-5
_PLANNING_SECONDS = 20  # FFTW can measure plans for a long row for minutes
# The type, the shape, and how many of the last axes are transformed.
_SMOOTH = (
    ("complex64", (128, 128, 128), 3),
    ("complex64", (256, 256, 256), 3),
    ("complex64", (180, 240, 300), 3),
    ("complex128", (128, 128, 128), 3),
    ("float32", (256, 256, 256), 3),
    ("complex64", (512, 512), 2),
    ("complex64", (2048, 2048), 2),
    ("float32", (2048, 2048), 2),
    ("complex64", (4096, 1024), 1),
)
_AWKWARD = (
    ("complex64", (4096, 127), 1),
    ("complex64", (1536, 368), 1),
    ("complex64", (4, 368, 368), 2),
    ("complex64", (512, 1009), 1),
    ("float32", (1024, 1009), 1),
    ("complex64", (48, 10979), 1),
    ("complex64", (12, 44100), 1),
    ("float32", (24, 44100), 1),
    ("complex64", (8, 1 << 16), 1),
    ("float32", (16, 1 << 16), 1),
    ("complex64", (1 << 22,), 1),
    ("float32", (1 << 22,), 1),
)
_CASES = {"short and smooth": _SMOOTH, "long, prime or awkward": _AWKWARD}

Run = Callable[[], Any]  # gives a newly allocated result, as a jitted function does


def measure(harness: Harness) -> list[Overhead]:
    if harness.machine.platform != "cpu":
        raise HlotoolError("transforms compares CPU libraries. Use --target cpu.")
    rows, environment = [], {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "MKL_NUM_THREADS": "1"}
    for group, (dtype, shape, rank) in ((group, case) for group, cases in _CASES.items() for case in cases):
        name = f"{rank}-D, {dtype}[{', '.join(map(str, shape))}]"
        harness.step(name)
        rounds, options = harness.settings.runs or _ROUNDS, harness.settings.options
        with _on_one_core():
            seconds = in_fresh_process(samples_of, dtype, shape, rank, rounds, options, environment=environment)
        rows.append(Overhead(name, {who: timing.times_of(samples) for who, samples in seconds.items()}, group=group))
    return rows


@contextmanager
def _on_one_core() -> Iterator[None]:
    """A child process inherits that."""
    if not hasattr(os, "sched_setaffinity"):
        raise HlotoolError("transforms needs Linux, to keep every contender on one core.")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def samples_of(dtype: str, shape: tuple[int, ...], rank: int, rounds: int, options: dict) -> dict[str, list[float]]:
    """Each round has another order, since a call is faster after one that has freed as much as it needs."""
    rng, is_complex = np.random.default_rng(0), np.dtype(dtype).kind == "c"
    x: np.ndarray = rng.standard_normal((*shape, 1 + is_complex)).astype(np.finfo(dtype).dtype).view(dtype)[..., 0]
    name, axes = "fftn" if is_complex else "rfftn", tuple(range(x.ndim - rank, x.ndim))
    with jax.enable_x64(x.real.itemsize == 8):
        transform, placed = partial(getattr(jax.numpy.fft, name), axes=axes), jax.device_put(x)
        jits = {BASELINE: jax.jit(transform), DEFAULT: hlotool.jit(transform, cache=False, **options)}
        runs: dict[str, Run] = {who: partial(_finished, function, placed) for who, function in jits.items()}
        runs |= {who: plan(name, x, axes) for who, (package, plan) in _LIBRARIES.items() if find_spec(package)}
        wanted = np.asarray(runs[BASELINE]())
        for who, run in runs.items():
            if not np.linalg.norm(np.asarray(run()) - wanted) <= _TOLERANCE * np.linalg.norm(wanted):
                raise HlotoolError(f"the result of {who} differs from jax.jit's")
        runs[COPY] = x.copy
        seconds: dict[str, list[float]] = {who: [] for who in runs}
        for who in (who for _ in range(rounds) for who in rng.permutation([*runs]).tolist()):
            seconds[who].append(timing.seconds_of(runs[who]))
    return seconds


def _finished(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    return function(x).block_until_ready()


def _fftw(name: str, x: np.ndarray, axes: tuple[int, ...]) -> Run:
    import pyfftw

    shape = x.shape if name == "fftn" else (*x.shape[:-1], x.shape[-1] // 2 + 1)
    arrays = pyfftw.empty_aligned(x.shape, x.dtype), pyfftw.empty_aligned(shape, np.result_type(x, np.complex64))
    planned = pyfftw.FFTW(*arrays, axes, flags=["FFTW_MEASURE"], threads=1, planning_timelimit=_PLANNING_SECONDS)
    np.copyto(planned.input_array, x)
    return lambda: planned(None, pyfftw.empty_aligned(planned.output_shape, planned.output_dtype))


def _mkl(name: str, x: np.ndarray, axes: tuple[int, ...]) -> Run:
    import mkl_fft

    return partial(getattr(mkl_fft, name), x, axes=axes)


def _ducc(name: str, x: np.ndarray, axes: tuple[int, ...]) -> Run:
    import ducc0

    return partial(ducc0.fft.r2c if name == "rfftn" else ducc0.fft.c2c, x, axes=axes)


_LIBRARIES = {"FFTW": ("pyfftw", _fftw), "MKL": ("mkl_fft", _mkl), "ducc0": ("ducc0", _ducc)}
