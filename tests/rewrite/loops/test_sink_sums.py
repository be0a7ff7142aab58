import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P
from support import alone, assert_close, check_per_device, grid, noise, optimized, placed

from hlotool.rewrite.loops.sink_sums import sink_sums


def fires(trip):
    def accumulate(rows, start):
        return lax.scan(lambda total, row: (trip(total, row), None), start, rows)[0]

    using = alone(sink_sums, smallest_respelled_bytes=1)
    return bool(check_per_device(accumulate, (4, 5, 7), (7, 5), dtype="float32", using=using).fired("sum after loop"))


def test_it_fires_through_views_and_constant_factors():
    assert fires(lambda total, row: total + lax.psum(jnp.sin(row), "z").T / 3)


@pytest.mark.parametrize(
    "trip",
    [
        lambda total, row: total + jnp.sin(lax.psum(row.T, "z")),
        lambda total, row: total + lax.psum(row.T * total, "z"),
        lambda total, row: total + lax.pmax(row.T, "z"),
        lambda total, row: total + lax.psum(row.T, "z") * row[0, 0],
    ],
)
def test_near_miss(trip):
    assert not fires(trip)


def test_an_automatically_sharded_gradient_is_reduced_once():
    def accumulate(w, batches):
        gradient = jax.grad(lambda w, batch: jnp.tanh(batch @ w / 16).sum())
        return lax.scan(lambda total, batch: (total + gradient(w, batch), None), jnp.zeros_like(w), batches)[0]

    args = (
        placed(noise((320, 240), "float32"), grid(), P()),
        placed(noise((5, 6, 320), "float32"), grid(), P(None, "z")),
    )
    outcome = optimized(accumulate, *args)
    assert (outcome.original.traffic.collectives, outcome.chosen.traffic.collectives) == (5, 1)
    assert_close(outcome.chosen.executable(*args), jax.jit(accumulate)(*args))
