import jax.numpy as jnp
import pytest
from support import check_per_device, respelling

from hlotool.ir import Kind

NAME = "shared halo"


def shared(body):
    return check_per_device(body, (5, 18), dtype="int32", using=respelling(NAME))


def test_the_shifts_of_a_stencil_read_one_wrapped_copy():
    rewritten = shared(lambda x: jnp.roll(x, 1, 1) * 3 + jnp.roll(x, -2, 1) * 5 + jnp.pad(x, 1, "wrap")[1:-1, 2:])
    assert rewritten.fired(NAME) and not rewritten.count(Kind.ROLL)
    assert [node.shape for node in rewritten.nodes(Kind.CONCATENATE)] == [(5, 21)]


@pytest.mark.parametrize(
    "body",
    [
        lambda x: jnp.roll(x, 5, 1) + x,
        lambda x: jnp.roll(x, 1, 1).sum(0),
        lambda x: jnp.concatenate([x[:, 1:], x[:, 1:2]], 1) + jnp.concatenate([x[:, :1], x[:, :-1]], 1),
    ],
    ids=["a long shift", "a sum reads it", "not periodic"],
)
def test_near_misses(body):
    assert not shared(body).fired(NAME)
