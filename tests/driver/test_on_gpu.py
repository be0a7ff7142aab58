"""Runs the GPU's rewrites on attached GPUs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import pencils
from support import assert_close, check, grid, noise, placed, plans_on, sharded

import hlotool
from hlotool.bench import cases
from hlotool.bench.measuring.machine import machine_for
from hlotool.xla.devices import targets

PLAN = plans_on("gpu", overlap=True)[-1]


@pytest.fixture
def mesh(gpu):
    devices = targets.attached("gpu")
    return grid(min(len(devices), 2), 2 if len(devices) >= 4 else 1, devices)


def test_unscaled_inverse_matches_the_scaled_one(gpu):
    x = jax.device_put(noise((30, 36, 42)), gpu)
    assert check(lambda x: jnp.fft.ifftn(x * x) * x, x, using=PLAN).fired("unscaled inverse FFT")


def test_pencil_inverse_matches_numpy(mesh):
    x = noise((60, 36, 84))
    assert check(sharded(pencils, mesh), placed(x, mesh), using=PLAN).log.fired
    assert_close(hlotool.jit(sharded(pencils, mesh))(placed(x, mesh)), np.moveaxis(np.fft.ifftn(x), 2, 0))


def test_real_filter_of_a_sharded_array_matches_numpy(mesh):
    def damp(x, xp=jnp):
        return xp.fft.irfftn(xp.fft.rfftn(x) / (1 + xp.arange(43) + 1j * xp.arange(36)[:, None]))

    x = noise((60, 36, 84), "float32")
    assert_close(hlotool.jit(damp)(placed(x, mesh)), damp(x, np))


@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case.name)
def test_generated_kernels_match_cufft(gpu, case):
    found = cases.checked(case, machine_for("gpu")).result
    assert found.status == "ok" or (case.is_huge and found.status == "skipped"), found.reason
