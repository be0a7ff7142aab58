"""Small grid solvers, and the means to give them stencil kernels whatever their size."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from kernel_support import kernels_in
from support import assert_close, noise, plan_with, rewrite_module

from hlotool.rewrite.common.context import STENCIL_KERNELS
from hlotool.xla.compiling.lowered import LoweredCompiler

_TRAITS = {"smallest_kernel_bytes": 1, "smallest_stencil_bytes": 1, "convolves_slowly": True, "cache_bytes": 1 << 20}
PLAN = replace(plan_with(**_TRAITS), only=frozenset([STENCIL_KERNELS]))


def field(shape=(30, 37), dtype="float32", seed=0):
    return noise(shape, dtype, seed)


def smooth(u):
    return (jnp.roll(u, 1, -2) + jnp.roll(u, -1, -2) + jnp.roll(u, 1, -1) + jnp.roll(u, -1, -1)) / 4


def wave(fields, source):
    old, new = fields
    return (new, 2 * smooth(new) - old + source), new[3, 4]


def staggered(e, hx, hy):
    hx, hy = hx - 0.3 * jnp.diff(e, axis=1), hy + 0.3 * jnp.diff(e, axis=0)
    return e.at[1:-1, 1:-1].add(0.3 * (jnp.diff(hy, axis=0)[:, 1:-1] - jnp.diff(hx, axis=1)[1:-1])), hx, hy


def staggered_fields(rows=30, columns=37):
    return field((rows, columns)), field((rows, columns - 1), seed=1), field((rows - 1, columns), seed=2)


def stenciled(function, *args, tolerance=2e-5, **jit_options):
    """Compares with jax.jit wherever that is finite, and gives the rewriting. Each run has arguments of its own."""
    compiler = LoweredCompiler(jax.jit(function, **jit_options).lower(*args))
    rewritten, module = rewrite_module(compiler.module, PLAN)
    ours, theirs = (compiler.compile(each)(*map(jnp.array, args)) for each in (module, compiler.module))
    assert_close(ours, theirs, tolerance, where_finite=True)
    return rewritten


def stencils_of(function, *args):
    return kernels_in(rewrite_module(jax.jit(function).lower(*args).compiler_ir(), PLAN)[0])


def with_special_values(u):
    u = u.copy()
    u[3, 4], u[0, 0], u[-1, 7], u[9:12] = np.nan, np.inf, -np.inf, -0.0
    return u
