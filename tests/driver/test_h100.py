"""Counts from XLA's GPU compiler, with no GPU."""

import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P
from programs import pencils
from support import PENCIL, exchange, grid, optimized, shaped, sharded

from hlotool.xla.devices import gpus

SHAPE = (768, 640, 896)


def ratios(program, mesh, *dtypes, spec=PENCIL):
    outcome = optimized(program, *(shaped(SHAPE, dtype, mesh, spec) for dtype in dtypes))
    after, before = outcome.chosen.traffic, outcome.original.traffic
    return (round(getattr(after, name) / max(getattr(before, name), 1), 2) for name in ("memory", "wire", "scratch"))


@pytest.fixture
def mesh(h100s):
    return grid(4, 2, h100s)


@pytest.mark.parametrize(("transform", "most"), [(jnp.fft.ifft, 0.70), (jnp.fft.fft, 1.0)], ids=["inverse", "forward"])
def test_pencil_transform(mesh, transform, most):
    memory, wire, scratch = ratios(sharded(lambda x: pencils(x, transform), mesh), mesh, "complex64")
    assert memory <= most
    assert wire <= 1
    assert scratch <= 1


def test_sharded_fftn_is_not_gathered(mesh):
    memory, wire, scratch = ratios(jnp.fft.fftn, mesh, "complex64", spec=P(("z", "y")))
    assert memory <= 0.30
    assert wire <= 0.25
    assert scratch <= 0.15


def test_sum_of_pencil_transforms(mesh):
    def program(*fields):
        return sum(pencils(lax.broadcasted_iota("float32", x.shape, axis) * x) for axis, x in enumerate(fields))

    memory, wire, _ = ratios(sharded(program, mesh), mesh, *["complex64"] * 3)
    assert memory <= 0.35
    assert wire <= 0.34


def test_round_trip_sends_nothing(mesh):
    program = sharded(lambda x: exchange(jnp.sin(exchange(x, "z", 2, 0)), "z", 0, 2), mesh)
    memory, wire, _ = ratios(program, mesh, "float32")
    assert memory <= 0.34
    assert wire == 0


def test_sum_is_taken_before_the_exchange(mesh):
    memory, wire, _ = ratios(sharded(lambda x: exchange(x, "z", 2, 0).sum(1), mesh), mesh, "float32")
    assert memory <= 0.35
    assert wire <= 0.01


def test_512_devices(h100s):
    mesh = grid(32, 16, gpus.compile_only_devices("h100", 512))
    outcome = optimized(jnp.fft.ifftn, shaped((1536, 1024, 2560), "complex64", mesh))
    assert outcome.chosen.hlo.count("all-to-all")
    assert not outcome.chosen.hlo.count("all-gather")
