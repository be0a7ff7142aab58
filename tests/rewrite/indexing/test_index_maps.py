import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import check_per_device, respelling

from hlotool.ir import Kind

NAME = "index maps"


def frames():
    return 2 * jnp.arange(5)[:, None] + jnp.arange(4)


def composed(body, dtype="float32", tolerance=0):
    return check_per_device(body, (6, 14), dtype=dtype, using=respelling(NAME), tolerance=tolerance)


def copies(rewritten):
    return sum(map(rewritten.count, (Kind.PAD, Kind.CONCATENATE, Kind.ROLL, Kind.WRITE_WINDOW)))


def indexed(rewritten):
    return [node.name for node in rewritten.nodes(Kind.OPAQUE) if node.name.endswith(("gather", "scatter"))]


def transposed(linear):
    return lambda x: jax.vjp(linear, x)[1](linear(x))[0]


# Each with the copies that remain.
CHAINS = {
    "a pad that is cut off": (0, lambda x: jnp.sin(jnp.pad(x, 2, "wrap")).T[2:-2, 2:-2]),
    "a negative pad": (1, lambda x: lax.pad(jnp.pad(x, 3), 0.0, [(-4, 1, 0), (2, -5, 0)])),
    "a stride, backwards": (0, lambda x: jnp.roll(x, 3, 1)[:, :2:-2]),
    "a clamped window": (0, lambda x: lax.dynamic_slice(jnp.pad(x, ((2, 0), (3, 0))), (9, 99), (4, 5))),
    "an update that is read back": (0, lambda x: x.at[1:4, 2:9].set(x[:3, :7] * 2)[2:4, 3:8]),
    "merged axes": (0, lambda x: jnp.pad(x, ((2, 2), (0, 0))).ravel()[28:70]),
    "the gradient of a roll": (1, lambda x: jax.vjp(lambda x: jnp.roll(x, 3, 1), x)[1](x)[0]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_becomes_one_copy_or_none(name):
    remaining, body = CHAINS[name]
    rewritten = composed(body, tolerance=1e-6)
    assert rewritten.fired(NAME) and copies(rewritten) == remaining


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_pads_join_only_if_their_fills_are_equal(dtype):
    assert copies(composed(lambda x: jnp.pad(jnp.pad(x, 1), 2), dtype)) == 1
    assert copies(composed(lambda x: jnp.pad(jnp.pad(x, 1), 2, constant_values=x[0, 0]), dtype)) == 2


def test_zeros_of_different_sign_are_different_fills():
    rewritten = composed(lambda x: jnp.signbit(jnp.pad(jnp.pad(x, 1, constant_values=-0.0), 2, constant_values=0.0)))
    assert copies(rewritten) == 2


def test_no_map_is_followed_across_a_fence():
    assert not composed(lambda x: lax.optimization_barrier(jnp.pad(x, 2))[2:-2]).fired(NAME)


REGULAR = {
    "frames": lambda x: x[:, frames()],
    "frames, by column": lambda x: x[:, frames().T],
    "runs": lambda x: x[(3 - jnp.arange(5)) % 6],
    "batching axes": lambda x: jnp.take_along_axis(x, 13 - jnp.indices(x.shape)[1], 1),
}


@pytest.mark.parametrize("name", REGULAR)
def test_a_gather_at_regular_indices_and_its_scatter_become_slices(name):
    rewritten = composed(lambda x: (REGULAR[name](x), transposed(REGULAR[name])(x)), tolerance=1e-6)
    assert rewritten.fired(NAME) and not indexed(rewritten)


def test_a_gather_clamps_where_a_scatter_drops():
    def body(x):
        beyond = x.at[jnp.arange(6) + 2]
        return beyond.get(mode="clip"), beyond.add(x, mode="drop")

    assert indexed(composed(body)) == ["stablehlo.scatter"]


def test_irregular_indices_stay():
    assert indexed(composed(lambda x: x[:, jnp.arange(12) ** 2 % 13])) == ["stablehlo.gather"]
