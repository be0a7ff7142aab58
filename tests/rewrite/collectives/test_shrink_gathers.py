import jax.numpy as jnp
import pytest
from jax import lax
from support import alone, check_per_device

from hlotool.rewrite.collectives.shrink_gathers import shrink_gathers


def gathered(x, axis=0):
    return lax.all_gather(x, "z", axis=axis, tiled=True)


def block(x, hops=0, rows=6, offset=0):
    return lax.dynamic_slice_in_dim(x, (lax.axis_index("z") + hops) % 3 * rows + offset, rows)


def collectives(body):
    done = check_per_device(body, (6, 5), dtype="float32", using=alone(shrink_gathers, smallest_respelled_bytes=1))
    names = (node.name.partition(".")[2] or node.kind for node in done.after.walk())
    return [name for name in names if name in ("all_gather", "all_reduce", "reduce_scatter", "permute")]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (lambda x: 2 * block(gathered(x)), []),
        (lambda x: block(jnp.sin(gathered(x)) * 3, hops=1), ["permute"]),
        (lambda x: jnp.square(gathered(x)).sum(0), ["all_reduce"]),
        (lambda x: gathered(x, 1).sum(), ["all_reduce"]),
        (lambda x: block(lax.psum(x, "z") / 3, rows=2), ["reduce_scatter"]),
    ],
)
def test_it_sends_less(body, left):
    assert collectives(body) == left


@pytest.mark.parametrize(
    "body",
    [
        lambda x: block(gathered(x), offset=1),
        lambda x: gathered(x).sum(1),
        lambda x: (gathered(x) * x[0, 0]).sum(0),
        lambda x: (gathered(x) * jnp.arange(18.0)[:, None]).sum(0),
        lambda x: (lambda whole: whole.sum(0) + whole[7])(gathered(x)),
    ],
)
def test_near_misses_keep_the_gather(body):
    assert collectives(body) == ["all_gather"]


def test_a_sum_is_scattered_only_to_each_devices_own_block():
    assert collectives(lambda x: block(lax.psum(x, "z"), hops=1, rows=2)) == ["all_reduce"]
