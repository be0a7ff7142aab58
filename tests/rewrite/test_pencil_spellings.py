from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P
from programs import pencils, pencils_in_place, slabs
from support import PENCIL, assert_close, grid, noise, optimized, partition_first, placed, plan_with, shaped, sharded

from hlotool.settings import Settings

SMALL, LARGE = (18, 30, 42), (264, 240, 312)
BATCHED = P(None, "z", "y")


def inverse(x):
    """NumPy's answer, with its axes as `pencils` leaves them."""
    return np.moveaxis(np.fft.ifftn(x, axes=(-3, -2, -1)), -1, -3)


def twice_in_a_scan(x):
    return lax.scan(lambda z, _: (pencils(z).reshape(z.shape), None), x, length=2)[0]


def inverse_in_blocks(x):
    """Each device's block of `inverse`, reshaped to the block that it started from."""
    a, b, c = x.shape
    blocks = inverse(x).reshape(3, c // 3, 2, a // 2, b).swapaxes(1, 2)
    return blocks.reshape(3, 2, a // 3, b // 2, c).swapaxes(1, 2).reshape(a, b, c)


@dataclass
class Spelling:
    body: Callable
    expected: Callable
    given: P = PENCIL
    gives: P = PENCIL
    dtype: str = "complex64"
    batch: tuple = ()
    mesh: tuple = (3, 2)
    around: Callable = lambda program: program

    def program(self):
        return self.around(sharded(self.body, grid(*self.mesh), self.given, self.gives))


SPELLINGS = {
    "inverse": Spelling(pencils, inverse),
    "forward": Spelling(lambda x: pencils(x, jnp.fft.fft), lambda x: np.moveaxis(np.fft.fftn(x), 2, 0)),
    "complex128": Spelling(pencils, inverse, dtype="complex128"),
    "axis argument": Spelling(pencils_in_place, np.fft.ifftn, gives=P(None, "z", "y")),
    "slabs": Spelling(slabs, np.fft.ifftn, P("z"), P(None, "z"), mesh=(6, 1)),
    "batch": Spelling(jax.vmap(pencils), inverse, BATCHED, BATCHED, batch=(5,)),
    "scan": Spelling(twice_in_a_scan, lambda x: inverse_in_blocks(inverse_in_blocks(x))),
    "grad": Spelling(
        pencils,
        lambda x: np.fft.ifftn(3 * np.fft.ifftn(x).real ** 2).real,
        dtype="float32",
        around=lambda program: jax.grad(lambda x: jnp.sum(program(x).real ** 3)),
    ),
}


@pytest.fixture(params=SPELLINGS)
def spelling(request):
    with jax.enable_x64(request.param == "complex128"):
        yield SPELLINGS[request.param]


def test_tiled_and_unscaled_result_matches_numpy(spelling):
    x = noise((*spelling.batch, *SMALL), spelling.dtype)
    given = placed(x, grid(*spelling.mesh), spelling.given)
    plan = plan_with(simplify=True, cache_bytes=8 << 10, scales_inverse_fft=True)
    rewritten, executable = partition_first(spelling.program(), given, using=plan)
    assert rewritten.fired("tiling")
    assert_close(executable(given), spelling.expected(x), 1e-13 if spelling.dtype == "complex128" else 2e-5)


def test_tiling_is_chosen_for_a_large_array(spelling, monkeypatch):
    monkeypatch.setattr("hlotool.target._tile_cache_bytes", lambda devices: 1 << 20)
    x = shaped((*spelling.batch, *LARGE), spelling.dtype, grid(*spelling.mesh), spelling.given)
    outcome = optimized(spelling.program(), x, options=Settings(kernels=False))
    assert outcome.chosen.log.has("tiling")
    assert outcome.chosen.cost < 0.9 * outcome.original.cost
