from functools import partial

import numpy as np
import pytest
from jax import lax
from support import assert_close, check, check_per_device, noise, optimized, plan_with

from hlotool.settings import Settings

SHAPE = (7, 33, 345)
FUSE = plan_with(smallest_fused_sum=1 << 18)
fused = partial(check, using=FUSE)


def density(psi):
    return psi.real**2 + psi.imag**2


def energy(psi, potential):
    return (density(psi) * potential).sum()


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda z: density(z).sum(), id="all axes"),
        pytest.param(lambda z: density(z).sum((0, 2)), id="two axes"),
        pytest.param(lambda z: (z * z + 1).sum(2), id="a complex sum"),
    ],
)
def test_a_sum_takes_in_its_complex_summand(program):
    assert fused(program, noise(SHAPE)).fired("fuse sum")


def test_it_fuses_on_each_device():
    assert check_per_device(lambda z: lax.psum(density(z).sum(), "z"), SHAPE, using=FUSE).fired("fuse sum")


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda z: density(z).max(), id="a maximum"),
        pytest.param(lambda z: density(z[0]).sum(), id="small"),
        pytest.param(lambda z: ((d := density(z)), d.sum()), id="the summand is kept"),
        pytest.param(lambda z: lax.optimization_barrier(density(z)).sum(), id="a barrier"),
        pytest.param(lambda z: (z.real > 0).sum(), id="integers"),
    ],
)
def test_near_misses_stay(program):
    assert not fused(program, noise(SHAPE)).fired("fuse sum")


@pytest.mark.parametrize(("shape", "axis"), [(SHAPE, 1), ((131, 521), 1)], ids=["another axis", "a prime length"])
def test_a_sum_without_short_rows_is_declined(shape, axis):
    result = fused(lambda z: density(z).sum(axis), noise(shape))
    assert result.declined("fuse sum") == ["it does not sum rows of the last axis"]


def test_the_pipeline_picks_it_and_it_rounds_well():
    psi, potential = noise((300, 1500)), 1 + noise((300, 1500), "float32") ** 2
    outcome = optimized(energy, psi, potential)
    assert outcome.chosen.log.has("fuse sum")
    assert outcome.chosen.traffic.scratch < potential.nbytes / 10
    assert_close(outcome.chosen.executable(psi, potential), energy(psi.astype("complex128"), potential), 1e-6)
    assert not optimized(energy, psi, potential, options=Settings(exact=True)).is_rewritten

    psi[17, 5] = np.inf
    assert outcome.chosen.executable(psi, potential) == np.inf
