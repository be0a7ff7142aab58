"""Small programs that take generated kernels through each of their paths, checked against jax.jit on the device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from hlotool.bench.measuring import arrays, builds
from hlotool.bench.measuring.contest import judged
from hlotool.bench.measuring.machine import Machine
from hlotool.bench.results import FAILED, SKIPPED, CaseResult, Contender
from hlotool.bench.workloads.pencils import ROWS
from hlotool.bench.workloads.workload import Argument, Job, Workload
from hlotool.errors import first_line
from hlotool.kernels.calls import declared_in
from hlotool.settings import Settings

fft = jnp.fft


@dataclass(frozen=True)
class Case:
    name: str
    program: Callable[[Array], Array]
    shape: tuple[int, ...]
    dtype: str = "complex64"
    is_sharded: bool = False  # along its first axis, on up to 4 devices
    is_huge: bool = False  # then only its kernels run, on a GPU, and a sample of their rows is compared


def _poisson(x: Array) -> Array:
    squares = sum(jnp.square(k) for k in jnp.ix_(*(jnp.arange(1, size + 1, dtype="float32") for size in x.shape)))
    return fft.ifftn(fft.fftn(x) / squares)


def _padded_product(x: Array) -> Array:
    return fft.irfft(fft.rfft(x, 2 * x.shape[1]) * jnp.linspace(0, 1, x.shape[1] + 1, dtype=x.dtype))[:, 7:-50]


def _scanned(x: Array) -> Array:
    return lax.scan(lambda total, plane: (total := fft.fft2(plane + total) / 80, total), x[0], x)[1]


def _slabs(x: Array) -> Array:
    return fft.ifft(lax.all_to_all(fft.ifft2(x), ROWS, 1, 0, tiled=True), axis=0)


CASES = (
    Case("three axes of a box", fft.fftn, (36, 50, 63)),
    Case("inverse, 2048 across rows", partial(fft.ifft, axis=0), (2048, 70)),
    Case("4096 across rows", partial(fft.fft, axis=0), (4096, 21)),
    Case("3969 along rows", fft.fft, (33, 3969)),
    Case("double precision", fft.ifft2, (1000, 4096), "complex128"),
    Case("short rows", fft.fft2, (999, 5, 12)),
    Case("real", fft.rfftn, (24, 105, 256), "float32"),
    Case("real, of odd length across rows", partial(fft.rfft, axis=0), (375, 100), "float32"),
    Case("inverse real", lambda x: fft.irfft2(lax.optimization_barrier(fft.rfft2(x))), (7, 96, 250), "float32"),
    Case("a multiplier from indices", _poisson, (40, 54, 64)),
    Case("pads and slices", _padded_product, (77, 300), "float32"),
    Case("shifts", lambda x: fft.fftshift(fft.fft2(fft.ifftshift(x))), (135, 224)),
    Case("the trips of a scan", _scanned, (5, 64, 90)),
    Case("beside an exchange", _slabs, (48, 60, 70), is_sharded=True),
    Case("indices past 2³¹", fft.rfft, ((1 << 21) + 75, 1024), "float32", is_huge=True),
)


def checked(case: Case, machine: Machine) -> CaseResult:
    if case.is_huge and not machine.inspector:
        return CaseResult(case.name, Contender(SKIPPED, "it needs a GPU"))
    count, spec = (min(len(machine.devices), 4), P(ROWS)) if case.is_sharded else (1, P())
    arguments = [Argument(case.shape, case.dtype, spec)]
    workload = Workload(case.name, "", case.program, lambda *_: arguments, (count, 1))
    job = Job(replace(workload, output=spec if case.is_sharded else None), arguments, machine.devices[:count])
    try:
        with job.precision():
            return _compared(case, job, machine)
    except Exception as error:  # a run is for finding these, so the others go on
        return CaseResult(case.name, Contender(FAILED, first_line(error)))


def _compared(case: Case, job: Job, machine: Machine) -> CaseResult:
    outcome = builds.with_hlotool(job, Settings(kernels=True), machine.inspector).outcome
    assert outcome is not None
    if outcome.failure or not (kernels := len(declared_in(outcome.chosen.module))):
        reasons = [outcome.failure, *(event.text for event in outcome.declined), *(why for _, why in outcome.lost)]
        status = SKIPPED if case.is_huge and not outcome.failure else FAILED
        return CaseResult(case.name, Contender(status, next(filter(None, reasons), "it has no kernel")))
    if case.is_huge:
        return CaseResult(case.name, Contender(), kernels)
    inputs = arrays.random_inputs(job, job.shapes)
    results = jax.block_until_ready([each.executable(*inputs) for each in (outcome.chosen, outcome.original)])
    return CaseResult(case.name, judged(Contender(), *results), kernels)
