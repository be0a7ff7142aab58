"""Simulates and assembles GPU kernels: `python -m checks.gpu_kernels workloads|lengths|programs|stencils`."""

import argparse
import multiprocessing
import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from checks import kernel_accuracy
from checks.generator.kernel_programs import KernelProgram
from checks.generator.stencil_programs import StencilProgram
from checks.gpu import kernels, simulator
from checks.gpu.memory import Counts, KernelFault
from checks.random_programs import seed_range
from hlotool.bench.measuring import builds
from hlotool.bench.workloads import catalog
from hlotool.bench.workloads.workload import Job
from hlotool.kernels.calls import declared_in
from hlotool.kernels.description import Kernel
from hlotool.kernels.lengths import PRIMES, is_smooth
from hlotool.settings import Settings
from hlotool.target import cores
from hlotool.xla.devices import gpus

_ROWS = 24


class Row(NamedTuple):
    name: str
    counts: Counts
    footprint: kernels.Footprint
    error: float = 0  # over XLA's


def _of_workload(name: str) -> list[Row]:
    workload = catalog.WORKLOADS[name]
    job = Job(workload, workload.arguments(workload.gpu_size, "gpu"), gpus.compile_only_devices("h100", 8))
    with job.precision():
        found = declared_in(builds.with_hlotool(job, Settings(kernels=True)).module)
    return [Row(name, kernels.sampled(kernel), kernels.assembled(kernel)) for kernel in found]


def _of_length(case: tuple[int, str, str, int]) -> list[Row]:
    length, kind, precision, axis = case
    rng, shape = (
        np.random.default_rng(length),
        (max(_ROWS, 4096 // length), length // 2 + 1 if kind == "IRFFT" else length),
    )
    real, imaginary = rng.standard_normal((2, *shape)).astype(precision)
    x = np.ascontiguousarray(np.moveaxis(real if kind == "RFFT" else real + 1j * imaginary, 1, axis))

    def transform(x: jax.Array) -> jax.Array:
        return lax.fft(x.swapaxes(1, axis), getattr(lax.FftType, kind), (length,)).swapaxes(1, axis)

    (kernel,), theirs = kernels.kernels_of(transform, x), np.asarray(jax.jit(transform)(x))
    counts = simulator.run(kernels.launch_of(kernel), [x, ours := np.zeros(theirs.shape, theirs.dtype)])
    exact = getattr(np.fft, kind.lower())(x.astype(np.result_type(x, np.longdouble)), length, axis)
    error, allowed = (float(np.linalg.norm(each - exact)) for each in (ours, theirs))
    if not error <= kernel_accuracy.MOST * allowed:
        raise KernelFault(f"its error is {error / allowed:.2f} times XLA's")
    return [Row(f"{kind} in {precision}", counts, kernels.assembled(kernel), error and error / allowed)]


def _of_program(draw: Callable[[int], Any], seed: int) -> list[Row]:
    def row(kernel: Kernel) -> Row:
        return Row("random programs", kernels.simulated(kernel), kernels.assembled(kernel))

    program = draw(seed)
    return list(map(row, kernels.kernels_of(program, *program.arguments)))


def _guarded(check: Callable[[Any], list[Row]], case: Any) -> list[Row] | None:
    try:
        with jax.enable_x64(check is not _of_workload):
            return check(case)
    except (KernelFault, AssertionError, ValueError) as fault:
        print(f"{case}: {fault}", flush=True)
        return None
    finally:
        jax.clear_caches()


def _summary(rows: Iterable[Row]) -> str:
    _, counts, footprints, errors = zip(*rows, strict=True)
    total = Counts(*np.sum([list(vars(each).values()) for each in counts], 0).tolist())
    registers, occupancies = zip(*footprints, strict=True)
    cells = [
        len(counts),
        f"{total.useful_share:.0%}",
        f"{min(each.useful_share for each in counts):.0%}",
        f"{total.conflicts:.0%}",
        f"{min(registers)}–{max(registers)}",
        f"{min(occupancies):.0%}–{max(occupancies):.0%}",
        f"{max(errors):.2f}" if any(errors) else "",
    ]
    return " | ".join(map(str, cells))


def main() -> int:
    parser = argparse.ArgumentParser("python -m checks.gpu_kernels", description=__doc__)
    parser.add_argument("what", choices=["workloads", "lengths", "programs", "stencils"])
    parser.add_argument(
        "seeds", type=seed_range, nargs="?", default=range(500), help="FIRST:LIMIT, for programs and stencils"
    )
    options = parser.parse_args()
    # All products of 2, 3, 5 and 7, each larger prime alone, and every tenth of the rest.
    lengths = [n for i, n in enumerate(reversed(kernel_accuracy.LENGTHS)) if is_smooth(n) or n in PRIMES or i % 10 == 0]
    kinds = product(lengths, kernel_accuracy.KINDS, ("float32", "float64"))
    groups: dict[str, tuple[Callable[[Any], list[Row]], Iterable[Any]]] = {
        "workloads": (_of_workload, [workload.name for workload in catalog.CORE]),
        # Along rows or across them, at random.
        "lengths": (_of_length, [(*case, int(np.random.default_rng(i).integers(2))) for i, case in enumerate(kinds)]),
        "programs": (partial(_of_program, KernelProgram), options.seeds),
        "stencils": (partial(_of_program, StencilProgram), options.seeds),
    }
    check, cases = groups[options.what]
    with multiprocessing.get_context("spawn").Pool(cores(), maxtasksperchild=200) as pool:
        found = pool.map(partial(_guarded, check), cases, chunksize=1)
    rows = [row for each in found for row in each or ()]
    print("| | kernels | useful | at worst | bank conflicts | registers | occupancy | largest error |")
    for name in dict.fromkeys(row.name for row in rows):
        print(f"| {name} | {_summary(row for row in rows if row.name == name)} |")
    return int(None in found)


if __name__ == "__main__":
    sys.exit(main())
