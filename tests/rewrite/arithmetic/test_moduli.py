import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import check_per_device, respelling

from hlotool.ir import Kind

NAME = "squared modulus"


def squared(body):
    return check_per_device(body, (6, 10), using=respelling(NAME))


def ops(rewritten):
    return {node.name.partition(".")[2] for node in rewritten.nodes(Kind.POINTWISE)}


@pytest.mark.parametrize("square", [lambda r: r**2, lambda r: r**2.0, jnp.square], ids=["2", "2.0", "square"])
def test_a_square_takes_no_root(square):
    rewritten = squared(lambda z: square(jnp.abs(z)))
    assert rewritten.fired(NAME) and not ops(rewritten) & {"abs", "sqrt"}


def test_its_gradient_takes_no_division_and_is_right_at_zero():
    def body(z):
        return jax.grad(lambda w: (jnp.abs(w) ** 2 * z.real).sum())(z.at[0].set(0))

    assert "divide" not in ops(squared(body))


@pytest.mark.parametrize(
    "body",
    [
        lambda z: jnp.abs(z) ** 1.5,
        lambda z: jnp.abs(z) * jnp.abs(z + 1),
        lambda z: lax.optimization_barrier(jnp.abs(z)) ** 2,
        jax.grad(lambda z: (jnp.abs(z) * z.real).sum()),
    ],
    ids=["another power", "two moduli", "a fence", "no square"],
)
def test_near_misses(body):
    assert not squared(body).fired(NAME)
