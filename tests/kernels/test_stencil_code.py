"""Stencil kernels alone: between guard pages, in the PTX simulator, in XLA's H100 compilation, and on trial."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import check_alone
from stencil_support import field, smooth, staggered, staggered_fields, stencils_of
from support import grid, optimized, shaped

from checks.gpu import kernels
from hlotool.kernels.calls import declared_in
from hlotool.kernels.cpu import machine
from hlotool.kernels.gpu import assembler
from hlotool.kernels.stencils.cpu_schedule import Schedule
from hlotool.settings import Settings
from hlotool.xla.custom_calls import kernel_trial


def in_place(u, v):
    return jnp.sort(u) + jnp.pad(v, 1)[2:, 1:-1] + jnp.pad(v, 1)[1:-1, :-2]


def into_history(history, u, at):
    return lax.dynamic_update_index_in_dim(history, smooth(u), at, 0)


def with_masks(mask, u):
    return jnp.roll(mask, 1, 0) & (smooth(u) > 1.5), smooth(u)[:, 3]


STEPS = {
    "periodic stages": (lambda u: smooth(smooth(smooth(u))), [field((45, 107))]),
    "staggered": (staggered, staggered_fields(45, 107)),
    "three axes": (lambda u: smooth(w := smooth(u)) + jnp.roll(w, 1, 0), [field((29, 31, 35))]),
    "in place": (in_place, [field((45, 107))] * 2),
    "dynamic update": (into_history, [field((4, 30, 37)), field(), np.int32(1)]),
    "masks and a face": (with_masks, [field() > 0, field()]),
}


@pytest.mark.parametrize(("name", "vector_bytes"), list(zip(STEPS, [16, 64, 32, 64, 16, 32], strict=True)))
def test_any_tile_and_vector_width_stays_inside_its_arrays(name, vector_bytes):
    function, arguments = STEPS[name]
    (kernel,) = stencils_of(function, *arguments)
    check_alone(kernel, chosen=Schedule(vector_bytes, (*(7, 4)[: len(kernel.batch) - 1], kernel.batch[-1])))


def test_threads_share_a_long_row_that_is_overwritten():
    (kernel,) = stencils_of(lambda u, v: jnp.sort(u) + jnp.roll(v, 1) + jnp.roll(v, -1), *[field((2053,))] * 2)
    assert kernel.binding.aliases
    check_alone(kernel, chosen=Schedule(64, (1024,)))


@pytest.mark.parametrize("name", STEPS)
def test_gpu_tiles_at_boundaries_and_inside_are_right(name):
    function, arguments = STEPS[name]
    (kernel,) = kernels.kernels_of(function, *arguments)
    tile = "x".join(["8"] * (len(kernel.batch) - 1) + ["16"])
    kernels.simulated(replace(kernel, knobs=f"tile={tile} threads=64"))


@pytest.mark.skipif(assembler.ptxas("sm_90") is None, reason="needs ptxas")
def test_a_large_grid_is_read_in_whole_sectors_with_no_spills():
    (kernel,) = kernels.kernels_of(lambda u: smooth(smooth(u)), jax.ShapeDtypeStruct((1 << 16, 1 << 16), "float32"))
    assert kernels.assembled(kernel).occupancy >= 0.5 and kernels.sampled(kernel, 2).useful_share > 0.75


def test_an_h100_moves_fewer_bytes_in_no_more_scratch(h100s):
    def solve(*fields):
        return lax.fori_loop(0, 20, lambda _, x: staggered(*x), fields)

    shapes = [shaped(x, "float32", grid(1, 1, h100s)) for x in ((4096, 4100), (4096, 4099), (4095, 4100))]
    outcome = optimized(solve, *shapes, options=Settings(kernels=True))
    before, after = outcome.original.traffic, outcome.chosen.traffic
    assert declared_in(outcome.chosen.module) and after.memory < before.memory
    assert after.scratch <= before.scratch + 4096  # for counters


def ratio_of_differences(u):
    w = jnp.exp(u)
    return (jnp.roll(w, 1, 0) - w) / (jnp.roll(w, 1, 1) - w + 1e-6)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        STEPS["staggered"],
        STEPS["dynamic update"],
        (ratio_of_differences, [field((300, 310))]),
        (lambda u: smooth(jnp.tanh(u)).astype("float64"), [field()]),
    ],
    ids=["staggered", "dynamic update", "ill-conditioned", "widened"],
)
@pytest.mark.slow
def test_a_trial_passes_a_right_stencil(function, arguments, x64):
    (kernel,) = kernels.kernels_of(function, *arguments)
    assert kernel_trial.tried(kernel, jax.devices("cpu")[0]).is_right


@pytest.mark.slow
def test_a_trial_finds_a_wrong_boundary(monkeypatch):
    def kernel_of(mode):
        return kernels.kernels_of(lambda u: jnp.pad(u, ((0, 0), (1, 0)), mode)[:, :-1] + smooth(u), field((300, 310)))[
            0
        ]

    generate, other = machine.object_code, kernel_of("edge")
    monkeypatch.setattr(machine, "object_code", lambda _, *how: generate(other, *how))
    monkeypatch.setattr(kernel_trial, "_SAMPLED_POINTS", 1 << 16)
    assert not kernel_trial.tried(kernel_of("reflect"), jax.devices("cpu")[0]).is_right
