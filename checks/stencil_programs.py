"""Compares random grid solvers with `jax.jit` on the CPU: `python -m checks.stencil_programs 0:500`."""

import os
import sys
from collections.abc import Iterator
from math import inf
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

import hlotool
from checks import forcing, random_programs
from checks.forcing import Result
from checks.generator.stencil_programs import StencilProgram
from hlotool.kernels.description import PREFIX
from hlotool.rewrite.common.context import STENCIL_KERNELS
from hlotool.rewrite.stencils import fuse_stencils

_DEVICES = 4
_TOLERANCES = {"float32": 2e-4, "complex64": 2e-4, "float64": 1e-11, "int32": 0}


def stages(seed: int) -> Iterator[Result]:
    """Every third seed is sharded. Every second takes several steps in a pass, however small its grid."""
    program = StencilProgram(seed)
    limits: dict[str, Any] = {"_CACHED_BYTES": inf if seed % 2 else 0, "_MOST_REDUNDANCY": inf}
    with jax.enable_x64(program.dtype == np.float64), mock.patch.multiple(fuse_stencils, **limits):
        yield Result(seed, forcing.XLA_FAILS)
        arguments = _sharded(program) if seed % 3 == 2 else program.arguments
        wanted = jax.block_until_ready(jax.jit(program)(*arguments))
        yield Result(seed, forcing.FAILED, random_programs.CRASHED)
        compiled = hlotool.jit(program, kernels=True, cache=False).lower(*arguments).compile()
        if not all(_agree(*map(np.asarray, pair)) for pair in zip(compiled(*arguments), wanted, strict=True)):
            yield Result(seed, forcing.WRONG, "it differs from jax.jit")
        else:
            yield Result(seed, forcing.MATCHES, rewrites=[STENCIL_KERNELS] * (PREFIX in compiled.as_text()))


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


if __name__ == "__main__":
    from checks.stencil_programs import stages as importable  # a child process finds functions by their module

    os.environ.update(HLOTOOL_STRICT="1", HLOTOOL_DEVICE_CHECK="0")
    sys.exit(random_programs.main(importable))
