"""Compares random grid solvers with `jax.jit` on the CPU: `python -m checks.stencil_programs 0:500`."""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from math import inf
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

import hlotool
from checks.generator.stencil_programs import StencilProgram
from checks.random_programs import seed_range
from hlotool.kernels.description import PREFIX
from hlotool.rewrite.stencils import fuse_stencils
from hlotool.target import cores
from hlotool.xla.devices import targets

MATCHES, NO_KERNEL, WRONG = "match", "have no kernel", "WRONG"
_DEVICES = 4
_TOLERANCES = {"float32": 2e-4, "complex64": 2e-4, "float64": 1e-11, "int32": 0}


def check(seed: int) -> str:
    """Every third seed is sharded. Every second takes several steps in a pass, however small its grid."""
    program = StencilProgram(seed)
    limits: dict[str, Any] = {"_CACHED_BYTES": inf if seed % 2 else 0, "_MOST_REDUNDANCY": inf}
    with jax.enable_x64(program.dtype == np.float64), mock.patch.multiple(fuse_stencils, **limits):
        arguments = _sharded(program) if seed % 3 == 2 else program.arguments
        compiled = hlotool.jit(program, kernels=True, cache=False).lower(*arguments).compile()
        if PREFIX not in compiled.as_text():
            return NO_KERNEL
        pairs = zip(compiled(*arguments), jax.jit(program)(*program.arguments), strict=True)
        return MATCHES if all(_agree(*map(np.asarray, pair)) for pair in pairs) else WRONG


def _sharded(program: StencilProgram) -> tuple[Any, ...]:
    """Along the first axis that the devices divide."""
    *fields, small = program.arguments
    axis = next((axis for axis, size in enumerate(program.shape) if size % _DEVICES == 0), None)
    spec = P() if axis is None else P(*[None] * axis, "x")
    return *jax.device_put(fields, NamedSharding(Mesh(jax.devices()[:_DEVICES], "x"), spec)), small


def _agree(found: np.ndarray, wanted: np.ndarray) -> bool:
    """Wherever `jax.jit` is finite, so NaN may spread no further than it does there."""
    is_finite = np.isfinite(wanted)
    error, scale = (np.abs(x).max(initial=0) for x in (found[is_finite] - wanted[is_finite], wanted[is_finite]))
    return bool(error <= _TOLERANCES[wanted.dtype.name] * max(scale, 1))


def main() -> int:
    parser = argparse.ArgumentParser("python -m checks.stencil_programs", description=__doc__)
    parser.add_argument("seeds", type=seed_range, nargs="?", default=range(500), help="FIRST:LIMIT")
    seeds = parser.parse_args().seeds
    os.environ.update(JAX_PLATFORMS="cpu", HLOTOOL_STRICT="1", HLOTOOL_DEVICE_CHECK="0")
    with multiprocessing.get_context("spawn").Pool(cores(), targets.request_cpu_devices, [_DEVICES], 50) as pool:
        verdicts = dict(zip(seeds, pool.map(check, seeds, chunksize=1), strict=True))
    for verdict, count in Counter(verdicts.values()).most_common():
        print(count, verdict, *(seed for seed in seeds if verdicts[seed] == verdict == WRONG))
    return int(WRONG in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
