"""One step of a solver: what becomes a kernel, what does not, and which buffers it may write."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import assert_alike, kernels_in
from stencil_support import (
    PLAN,
    field,
    smooth,
    staggered,
    staggered_fields,
    stenciled,
    stencils_of,
    with_special_values,
)
from support import rewrite_module

from hlotool.rewrite.common.context import STENCIL_KERNELS
from hlotool.xla.compiling.lowered import LoweredCompiler

U, V = field(), field(seed=1)
SPECIAL = with_special_values(U)


def neighbours(u):
    return jnp.roll(u, 1, 0) + jnp.roll(u, -1, 1)


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect"])
def test_a_step_is_one_kernel_with_any_boundary(mode):
    def step(u):
        padded = jnp.pad(u, 2, mode)
        return padded[:-4, 2:-2] - padded[3:-1, 1:-3] * padded[2:-2, 4:]

    assert len(kernels_in(stenciled(step, SPECIAL))) == 1


STEPS = {
    "faces set": lambda u: smooth(u.at[0].set(1.0).at[:, -1].max(0.0).at[2].mul(u[3])),
    "faces read": lambda u: (w := smooth(u), w[0], w[:, -1], w[7, 7]),
    "negative padding": lambda u: smooth(lax.pad(smooth(u), 1.0, ((1, -1, 0), (-2, 2, 0)))),
    "components": lambda u: jnp.einsum("i,ijk", np.float32([1, 0, 2]), jnp.stack([u, smooth(u), neighbours(u)])),
    "empty parts": lambda u: smooth(jnp.concatenate([u, u[:0]])) + jnp.zeros((0, *u.shape)).sum(0),
    "a zero weight": lambda u: 0 * jnp.roll(u, 1, 0) + neighbours(u),
    "a mask": lambda u: smooth(u) * jnp.pad((u > 0)[1:], ((1, 0), (0, 0))).astype(u.dtype),
}


@pytest.mark.parametrize("name", STEPS)
def test_nan_spreads_no_further_than_under_jit(name):
    assert len(kernels_in(stenciled(STEPS[name], SPECIAL))) == 1


def test_dependent_fields_of_different_sizes_share_a_kernel():
    (kernel,) = kernels_in(stenciled(staggered, *staggered_fields()))
    assert "2 stages" in str(kernel) and len(kernel.results) == 3


def test_integers_wrap_around_and_divide_as_under_jit():
    u = field(dtype="int32")
    u[0, :3], u[1] = (-(2**31), 2**31 - 1, 0), -1
    assert kernels_in(stenciled(lambda u: neighbours(neighbours(u) * u) + lax.div(u, jnp.roll(u, -1, 0)), u))


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16"])
def test_narrow_fields_match(dtype):
    def step(u):
        return jnp.pad(u, 1)[2:, 1:-1] + jnp.pad(u, 1, constant_values=1)[:-2, 2:]

    stenciled(step, U > 0 if dtype == "bool" else (U * 40).astype(jnp.dtype(dtype)), tolerance=0)


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        (lambda u: u * u + 1, (30, 37)),
        (lambda u: jnp.roll(u, 1, 0) * 2, (30, 37)),
        (lambda u: u[:15] + u[15:], (30, 37)),
        (smooth, (5, 7)),
        (smooth, (0, 37)),
    ],
    ids=["pointwise", "one shift", "far halves", "short rows", "empty"],
)
def test_near_misses_are_left_to_xla(step, shape):
    assert not stencils_of(step, field(shape))


@pytest.mark.parametrize(
    ("step", "aliases"),
    [
        (lambda u, v: u + smooth(v), 1),
        (lambda u, v: u[::-1] + smooth(v), 0),
        (lambda u, v: (u + smooth(v), v + smooth(u)), 0),
        (lambda u, v: (u + smooth(v), u), 0),
    ],
    ids=["own point", "reversed", "neighbours", "still needed"],
)
@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_a_donated_operand_is_overwritten_only_where_no_other_point_reads_it(step, aliases):
    (kernel,) = kernels_in(stenciled(step, U, V, donate_argnums=(0, 1)))
    assert len(kernel.binding.aliases) == aliases


def test_operands_that_xla_merges_are_not_overwritten():
    (kernel,) = kernels_in(stenciled(lambda u: jnp.sort(u) + smooth(jnp.sort(u * 1)), U))
    assert kernel.binding.aliases


@pytest.mark.parametrize("start", [3, 99])
def test_dynamic_slices_are_read_and_written_in_their_arrays(start):
    def step(source, target, at):
        return lax.dynamic_update_slice(target, smooth(lax.dynamic_slice(source, (at, 2 * at), (30, 37))), (at, at))

    (kernel,) = kernels_in(stenciled(step, field((41, 50)), field((40, 53)), np.int32(start), donate_argnums=1))
    assert all(x.shifts for x in kernel.accesses if x.array is not None and kernel.array_of(x).size > 1)


def test_an_update_may_be_a_stencil_of_another_view_of_its_array():
    """XLA's own fusion overwrites what it still has to read here, so the reference runs op by op."""

    def step(flat, at):
        return lax.dynamic_update_slice(flat.reshape(30, 37), smooth(flat.reshape(1, 30, 37)[0, :28]), (at, 0))

    compiler = LoweredCompiler(jax.jit(step).lower(flat := jnp.asarray(U.ravel()), at := np.int32(1)))
    rewritten, module = rewrite_module(compiler.module, PLAN)
    assert kernels_in(rewritten)
    assert_alike(compiler.compile(module)(flat, at), step(flat, at))


def test_a_step_that_llvm_would_take_long_over_is_left_to_xla():
    def step(u):
        return jnp.stack([sum(jnp.roll(u[..., i], (n, i), (0, 1)) for n in range(12)) for i in range(20)], -1)

    rewritten = rewrite_module(jax.jit(step).lower(field((30, 70, 20))).compiler_ir(), PLAN)[0]
    assert not kernels_in(rewritten) and "code too long" in rewritten.declined(STENCIL_KERNELS)[0]
