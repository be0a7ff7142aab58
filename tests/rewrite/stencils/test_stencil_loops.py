"""Loops around stencils: several steps in a pass, fields that are updated in place, and what must keep its order."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import io_callback
from kernel_support import kernels_in
from stencil_support import field, smooth, staggered, staggered_fields, stenciled, wave, with_special_values

from hlotool.ir import Kind
from hlotool.rewrite.common.context import STENCIL_KERNELS
from hlotool.rewrite.stencils import fuse_stencils

U, V = field(), field(seed=1)


@pytest.fixture(autouse=True)
def no_grid_is_cached(monkeypatch):
    monkeypatch.setattr(fuse_stencils, "_CACHED_BYTES", 0)
    monkeypatch.setattr(fuse_stencils, "_MOST_REDUNDANCY", float("inf"))


def said(rewritten, text):
    return any(text in each for each in rewritten.fired(STENCIL_KERNELS))


@pytest.mark.parametrize(("trips", "options"), [(0, {}), (1, {}), (3, {}), (23, {"reverse": True})])
def test_sources_and_outputs_of_each_step_are_kept(trips, options):
    def solve(u, v, sources):
        return lax.scan(wave, (u, v), sources, **options)

    rewritten = stenciled(solve, U, V, field((trips,)), donate_argnums=(0, 1))
    assert said(rewritten, "steps in one pass") == (trips > 1)


def test_steps_stay_apart_where_tiles_would_be_mostly_halo(monkeypatch):
    monkeypatch.setattr(fuse_stencils, "_MOST_REDUNDANCY", 1.12)
    rewritten = stenciled(lambda u: lax.fori_loop(0, 12, lambda _, u: smooth(u), u), U)
    assert kernels_in(rewritten) and not said(rewritten, "steps in one pass")


def test_padded_copies_do_not_widen_the_grid():
    def step(_, u):
        padded = jnp.pad(u, 2, "wrap")
        return (padded[:-4, 2:-2] + padded[4:, 2:-2] + padded[2:-2, :-4] + padded[2:-2, 4:]) / 4

    rewritten = stenciled(lambda u: lax.fori_loop(0, 4, step, u), U)
    assert said(rewritten, "4 steps in one pass") and {kernel.batch for kernel in kernels_in(rewritten)} == {U.shape}


def test_one_array_may_start_two_carries():
    assert kernels_in(stenciled(lambda u, sources: lax.scan(wave, (u, u), sources, unroll=2), U, field((5,))))


def test_a_counter_is_read_at_each_step():
    def solve(u):
        return lax.while_loop(lambda x: x[0] < 40, lambda x: (x[0] + 3, smooth(x[1]) + x[0]), (2, u))

    rewritten = stenciled(solve, U)
    assert said(rewritten, "steps in one pass")


def test_staggered_fields_are_updated_in_place():
    rewritten = stenciled(lambda *x: lax.fori_loop(0, 9, lambda _, x: staggered(*x), x), *staggered_fields())
    assert said(rewritten, "in place") and rewritten.count(Kind.WHILE) == 1


def test_a_history_may_be_read_while_it_is_written():
    def solve(history):
        return lax.fori_loop(0, 7, lambda i, x: lax.dynamic_update_index_in_dim(x, smooth(x[i]), i, 0), history)

    assert kernels_in(stenciled(solve, field((5, 30, 37))))


def test_a_mask_from_outside_the_loop_still_clears_nan():
    rewritten = stenciled(
        lambda u, mask: lax.fori_loop(0, 3, lambda _, u: smooth(u) * mask, u), with_special_values(U), V > 0
    )
    assert said(rewritten, "3 steps in one pass")


def test_a_loop_of_unknown_length_keeps_its_steps():
    rewritten = stenciled(lambda u, trips: lax.fori_loop(0, trips, lambda _, u: smooth(u), u), U, 3)
    assert len(kernels_in(rewritten)) == 1 and "not a constant" in rewritten.declined(STENCIL_KERNELS)[0]


def test_branches_and_batches_have_kernels():
    def step(i, u):
        return lax.cond(i % 2 == 0, smooth, jnp.negative, smooth(u))

    assert kernels_in(stenciled(jax.vmap(lambda u: lax.fori_loop(0, 3, step, u)), field((3, 30, 37))))


@pytest.mark.parametrize("wrapped", [lambda step: step, pytest.param(jax.checkpoint, marks=pytest.mark.slow)])
def test_gradients_are_stencils_too(wrapped):
    def loss(u, factors):
        return (lax.scan(wrapped(lambda u, factor: (jnp.tanh(smooth(u)) * factor, None)), u, factors)[0] ** 2).sum()

    assert len(kernels_in(stenciled(jax.grad(loss, (0, 1)), U, field((3,)), tolerance=1e-4))) > 1


def test_effects_happen_once_for_each_step_and_in_order():
    def step(i, u):
        io_callback(lambda i, x: seen.append((int(i), float(x))), None, i, (u := smooth(u))[2, 3])
        return smooth(u)

    seen = []
    rewritten = stenciled(lambda u: lax.fori_loop(0, 5, step, u), U)
    jax.effects_barrier()
    assert kernels_in(rewritten) and not said(rewritten, "in one pass")
    assert [i for i, _ in seen] == [*range(5)] * 2
    assert [x for _, x in seen[:5]] == pytest.approx([x for _, x in seen[5:]], abs=1e-6)
