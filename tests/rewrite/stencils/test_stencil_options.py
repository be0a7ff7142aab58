"""Stencil kernels through `hlotool.jit`: on several devices, and under the options that turn them off."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P
from stencil_support import field, smooth
from support import assert_close, grid, placed, sharded

import hlotool
from hlotool.building.program import Program, record_of
from hlotool.kernels.description import PREFIX
from hlotool.rewrite.common.context import STENCIL_KERNELS
from hlotool.rewrite.common.log import slug
from hlotool.settings import Settings
from hlotool.tune.tactic_file import editing
from hlotool.xla.compiling.lowered import LoweredCompiler

U = field((240, 222))


def solve(u):
    return lax.fori_loop(0, 3, lambda _, u: smooth(u) * 0.9 + u * 0.1, u)


def has_kernels(function, *args, tolerance=2e-5, **options):
    compiled = hlotool.jit(function, **options).lower(*args).compile()
    assert_close(compiled(*args), jax.jit(function)(*args), tolerance)
    return PREFIX in compiled.as_text()


def test_they_are_on_by_default_and_off_on_request():
    assert has_kernels(solve, U)
    assert not has_kernels(solve, U, kernels=False)
    assert not has_kernels(solve, U, exact=True, tolerance=0)


def test_they_stay_off_under_a_tactic_file_whose_writer_did_not_know_them(tmp_path):
    request = LoweredCompiler(jax.jit(solve).lower(U)).request
    program, own = Program(request.module, request, Settings()), slug(STENCIL_KERNELS)
    record = record_of(program.settle())
    sites = {key: pin for key, pin in record.sites.items() if not key.startswith(own)}
    older = replace(record, sites=sites, knows=tuple(x for x in record.knows if x != own))
    for name, each, expected in (("new", record, True), ("old", older, False)):
        with editing(path := tmp_path / f"{name}.toml", program.target.devices[0].device_kind) as file:
            file.add(program.id, each)
        assert has_kernels(solve, U, tactics=path) == expected


@pytest.mark.parametrize("spec", [P("z"), pytest.param(P("z", "y"), marks=pytest.mark.slow)], ids=str)
def test_a_sharded_grid_has_kernels_behind_its_halo_exchange(spec):
    assert has_kernels(solve, placed(U, grid(), spec), kernels=True)


def test_a_halo_exchange_by_hand_has_kernels_behind_it():
    def step(_, u):
        above, below = (
            lax.ppermute(rows, "z", [(i, (i + shift) % 3) for i in range(3)])
            for rows, shift in ((u[-1:], 1), (u[:1], -1))
        )
        return smooth(jnp.concatenate([above, u, below]))[1:-1] + lax.axis_index("z")

    body = sharded(lambda u: lax.fori_loop(0, 7, step, u), mesh := grid(), P("z"), P("z"))
    assert has_kernels(body, placed(U, mesh, P("z")), kernels=True)


def test_a_sharded_constant_is_read_by_blocks():
    weights, mesh = np.arange(48, dtype=np.float32).reshape(48, 1), grid()
    body = sharded(lambda u, w: smooth(u) * w[3], mesh, (P("z"), P("z")), P("z"))
    assert has_kernels(lambda u: body(u, weights), placed(U, mesh, P("z")), kernels=True)


def test_a_small_step_gets_a_kernel_only_on_request():
    assert has_kernels(smooth, field(), kernels=True) and not has_kernels(smooth, field())
