"""The one cost formula, and the arithmetic that it charges."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from ir_support import lifted
from jax import lax
from support import parsed

from hlotool.driver import cost, estimates
from hlotool.target import CPU, GPU, Costs, Target
from hlotool.xla.hlo.traffic import Launch, Touch, Traffic

FLOPS = {
    "fft": (jnp.fft.fft, "complex64", 5 * 3 * 16 * 4),
    "real fft": (jnp.fft.rfft, "float32", 2.5 * 3 * 16 * 4),
    "product": (lambda x: x @ x.T, "float32", 2 * 3 * 3 * 16),
    "complex product": (lambda x: x @ x.T, "complex64", 8 * 3 * 3 * 16),
    "fused": (lambda x: jnp.sin(x).sum(), "float32", 0),
    "loop": (lambda x: lax.fori_loop(0, 7, lambda _, v: jnp.fft.fft(v), x), "complex64", 7 * 5 * 3 * 16 * 4),
}


@pytest.mark.parametrize(("function", "dtype", "expected"), FLOPS.values(), ids=FLOPS)
def test_flops(function, dtype, expected):
    with lifted(jax.jit(function).lower(jax.ShapeDtypeStruct((3, 16), dtype)).as_text()) as graph:
        assert estimates.flops(graph) == expected


def cost_of(target, *launches, scratch=0, extra_flops=0):
    candidate = cost.Candidate(parsed("module {}"), None, target, adjustments=cost.Adjustments(extra_flops))
    candidate.traffic = Traffic(launches, 0, 0, scratch)
    return candidate.cost


def test_each_term_reads_the_targets_costs():
    costs = Costs(kernel=100, collective=1000, first_collective=300, wire_byte=5, scratch_byte=3, flop=0.5)
    target = Target(costs=costs)
    assert cost_of(target, Launch("fusion", 2, (Touch(40, 40), Touch(7, 70)))) == 2 * (100 + 47)
    sent = 5 * 60 + 2 * 20  # the device's own part is read and written
    assert cost_of(target, Launch("all-to-all", 3, wire=80, kept=20)) == 300 + 2 * 1000 + 3 * sent
    assert cost_of(target, scratch=11) == 33
    assert cost_of(target, extra_flops=10) == 5


def test_a_byte_costs_less_where_its_array_fits_the_cache():
    target = Target(costs=Costs(cached_byte=0.25), cache_bytes=1000)
    found = [cost_of(target, Launch("fusion", 1, (Touch(80, buffer),))) for buffer in (1000, 4000, 4001)]
    assert found == [20, 50, 80]


def test_targets_rank_the_same_counts_differently():
    many_small, one_large = (
        Launch("fusion", 64, (Touch(1 << 10, 1 << 10),)),
        Launch("fusion", 1, (Touch(1 << 22, 1 << 22),)),
    )
    cpu = replace(CPU, cache_bytes=1 << 20)
    assert cost_of(cpu, many_small) < cost_of(cpu, one_large)
    assert cost_of(GPU, many_small) > cost_of(GPU, one_large)
