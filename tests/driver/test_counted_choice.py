"""Choices that count fewer bytes and run slower are not made."""

import jax
import jax.numpy as jnp
import pytest
from jax.scipy.special import erf
from support import assert_close, check, noise, optimized, plan_with, respelling

from hlotool.ir import Kind
from hlotool.xla.hlo import traffic


@pytest.mark.parametrize(
    ("program", "shapes"),
    [
        (lambda p: jnp.exp(-((p[:, None] - p) ** 2).sum(-1)).mean(1), [(70, 3)]),
        (lambda x, m: jax.nn.logsumexp(-((x[:, None] - m) ** 2), 1).sum(), [(500,), (8,)]),
    ],
)
def test_columns_keep_no_last_axis_of_length_one(program, shapes):
    rewritten = check(program, *(noise(shape, "float32") for shape in shapes), using=respelling("short axes"))
    assert rewritten.fired("short axes")
    assert not [node for node in rewritten.nodes(Kind.POINTWISE) if node.shape[-1:] == (1,)]


@pytest.mark.parametrize(
    ("dtype", "columns", "fires"), [("float32", 8, True), ("float32", 3, False), ("float64", 8, False)]
)
def test_transcendental_ops_go_into_columns_only_where_they_stay_vectorized(x64, dtype, columns, fires):
    x, plan = noise((90, columns), dtype), respelling("short axes")
    assert bool(check(lambda x: erf(x).sum(1), x, using=plan).fired("short axes")) == fires
    assert check(lambda x: (x * x).sum(1), x, using=plan).fired("short axes")


@pytest.mark.parametrize(("rows", "fires"), [(4, False), (64, True)])
def test_a_tile_leaves_an_fft_several_rows(rows, fires):
    x = noise((rows, 16384 // rows))
    rewritten = check(lambda x: jnp.fft.ifft(jnp.fft.fft(x) * x), x, using=plan_with(cache_bytes=32 << 10))
    assert bool(rewritten.fired("tiling")) == fires


@pytest.mark.parametrize(("summand", "fires"), [(lambda z: z * z, True), (lambda z: z * jnp.exp(z), False)])
def test_a_sum_takes_in_no_transcendental_op(summand, fires):
    rewritten = check(lambda z: summand(z).sum(), noise((30, 64)), using=plan_with(smallest_fused_sum=1))
    assert bool(rewritten.fired("fuse sum")) == fires


def test_a_candidate_whose_arithmetic_xla_repeats_loses(monkeypatch):
    def program(x):
        return jnp.fft.fft(jnp.fft.fft(x, axis=0), axis=1)

    x = noise((66, 52))
    assert_close(optimized(program, x).chosen.executable(x), program(x))
    monkeypatch.setattr(
        traffic, "fused_arithmetic", lambda _, x: 1e9 * (sum(y.opcode == "fft" for y in x.launches) == 1)
    )
    assert "repeat so much of its arithmetic" in optimized(program, x).lost[0][1]
