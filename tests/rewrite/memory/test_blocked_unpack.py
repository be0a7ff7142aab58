import jax.numpy as jnp
import pytest
from support import check_per_device, exchange, plan_with

from hlotool.ir.graph import Kind

NAME = "blocked unpack"

IN_CACHE = plan_with(exact=True, cache_bytes=1 << 20)


def turn(x, name="z"):
    return jnp.fft.fft(exchange(jnp.fft.fft(x), name, 2, 0).transpose(2, 1, 0))


@pytest.mark.parametrize(("name", "shape"), [("z", (5, 7, 120)), ("y", (9, 1, 80)), (("z", "y"), (5, 3, 240))])
def test_the_exchange_carries_cache_lines(name, shape):
    result = check_per_device(lambda x: turn(x, name), shape, using=IN_CACHE)
    assert result.fired(NAME)
    assert [node.shape[-1] for node in result.nodes(Kind.EXCHANGE)] == [8]


def test_inside_a_tile_loop():
    result = check_per_device(turn, (5, 14, 120), using=plan_with(cache_bytes=20 << 10))
    assert result.fired("tiling") and result.fired(NAME)


@pytest.mark.parametrize(
    ("program", "shape", "plan"),
    [
        pytest.param(turn, (5, 7, 126), IN_CACHE, id="rows are not whole lines"),
        pytest.param(turn, (5, 1, 48), IN_CACHE, id="lines lie near"),
        pytest.param(turn, (5, 1, 120), plan_with(cache_bytes=4096), id="larger than the cache"),
        pytest.param(turn, (5, 7, 120), plan_with(), id="a target with no such cache"),
        pytest.param(lambda x: exchange(jnp.fft.fft(x), "z", 2, 0), (5, 7, 120), IN_CACHE, id="rows stay rows"),
        pytest.param(lambda x: exchange(x, "z", 2, 0).transpose(2, 1, 0), (5, 7, 120), IN_CACHE, id="from memory"),
    ],
)
def test_near_misses(program, shape, plan):
    assert not check_per_device(program, shape, using=plan).fired(NAME)
