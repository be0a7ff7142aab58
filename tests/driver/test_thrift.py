"""What a first compile leaves out."""

import gc

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import assert_close, noise, optimized

from hlotool.driver import cost
from hlotool.settings import Settings
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.hlo.defects import FUSES_ACROSS_BARRIERS


@pytest.fixture
def compiles(monkeypatch):
    found, real = [], LoweredCompiler.compile
    monkeypatch.setattr(LoweredCompiler, "compile", lambda *args: found.append(1) or real(*args))
    return found


@pytest.mark.parametrize(("rows", "is_compiled"), [(8, True), (1 << 15, False)])
def test_a_candidate_is_compiled_only_if_its_gain_could_matter(compiles, rows, is_compiled):
    args = noise((6, 10)), jax.ShapeDtypeStruct((rows, 512), "float32")
    outcome = optimized(lambda z, x: (jnp.fft.ifft(jnp.fft.fft(z)), jnp.sin(x)), *args)
    assert (outcome.is_rewritten, len(compiles)) == (is_compiled, 1 + is_compiled)
    assert is_compiled or "not compiled" in outcome.lost[0][1]
    assert gc.isenabled()


def test_when_a_bundle_loses_the_rewrites_that_remove_work_are_kept(monkeypatch):
    def program(z, x):
        return jnp.fft.ifft(jnp.fft.fft(z)), lax.fori_loop(0, 4, lambda _, x: jnp.sin(x), x)

    real = cost.why_unsafe
    monkeypatch.setattr(cost, "why_unsafe", lambda x, *rest: "it is slow" if x.log.has("unroll") else real(x, *rest))
    args = noise((60, 100)), noise((30, 50), "float32")
    outcome = optimized(program, *args, options=Settings(kernels=False))
    assert outcome.chosen.name == "cancel FFTs" and "unroll" in outcome.lost[0][0]
    assert_close(outcome.chosen.executable(*args), jax.jit(program)(*args))


def test_columns_that_gather_are_not_fused_into_a_loop_over_a_short_axis():
    def read(grids, places):
        corners = places[:, None] + jnp.arange(8.0)
        weights = jnp.cos(jnp.sin(corners) * 2 + 1) * corners
        return jnp.stack([(grid[corners.astype(int) % 50] * weights).sum(1) for grid in grids], -1) * 2

    args = noise((3, 50), "float32"), noise((9000,), "float32")
    outcome = optimized(program := jax.jit(read), *args)
    assert_close(outcome.chosen.executable(*args), program(*args))
    assert FUSES_ACROSS_BARRIERS or outcome.chosen.log.has("short axes")
    for body in outcome.chosen.hlo.computations.values():
        assert not {"gather", "concatenate"} <= {op.opcode for op in body.values()}
