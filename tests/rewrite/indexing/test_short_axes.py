import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import check_per_device, respelling

from hlotool.ir import Kind

NAME = "short axes"


def split(body, *shapes, dtype="float32", **options):
    return check_per_device(body, *shapes, dtype=dtype, using=respelling(NAME), **options)


def indexed(rewritten, name):
    return [node for node in rewritten.nodes(Kind.OPAQUE) if node.name == f"stablehlo.{name}"]


def test_the_work_before_a_short_sum_runs_by_column():
    rewritten = split(lambda x: (x * x * np.float32([1, 2, 5])).sum(-1), (10, 3))
    assert rewritten.fired(NAME) and not rewritten.count(Kind.REDUCE)
    assert max(node.type.size for node in rewritten.nodes(Kind.POINTWISE)) == 10


def test_other_reductions_keep_their_initial_value_and_nan():
    def body(x):
        return x.max((0, 2), initial=1), jnp.isnan(jnp.sqrt(x).min(-1)), (x > 0).all(-1)

    assert not split(body, (2, 10, 3)).count(Kind.REDUCE)


@pytest.mark.parametrize(("length", "dtype"), [(9, "float32"), (3, "float16")])
def test_long_sums_and_half_precision_stay(length, dtype):
    rewritten = split(lambda x: lax.reduce(x, np.zeros((), dtype), lax.add, [1]), (10, length), dtype=dtype)
    assert not rewritten.fired(NAME)


@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_index_vectors_become_one_index_even_outside_the_array(mode):
    def body(x, places):
        at = tuple(places[..., axis] % 11 - 2 for axis in range(2))
        return x.at[at].get(mode=mode, fill_value=7), x.at[at].add(at[0], mode=mode)

    rewritten = split(body, (5, 7), (20, 4, 2), dtype="int32")
    (gather,), scatters = indexed(rewritten, "gather"), indexed(rewritten, "scatter")
    assert gather.operands[0].shape == (35,) and len(scatters) == 4


def test_a_scatter_that_overwrites_keeps_its_order():
    rewritten = split(lambda x, places: x.at[places % 5].set(places), (5,), (20, 4), dtype="int32")
    assert len(indexed(rewritten, "scatter")) == 1


def test_sums_of_sums_do_not_multiply_the_columns_without_bound():
    def body(x):
        for _ in range(4):
            x = x.sum(-1)
        return x

    rewritten = split(body, (9, 5, 5, 5, 5))
    assert rewritten.fired(NAME) and len(list(rewritten.after.walk())) < 5**4


def test_a_stencil_is_not_computed_again_for_each_shift():
    def body(x):
        for _ in range(3):
            x = jnp.sin(jnp.roll(x, 1, 0) + jnp.roll(x, -1, 1) + x)
        return x.sum(-1)

    sines = [node for node in split(body, (10, 3)).nodes(Kind.POINTWISE) if node.name == "stablehlo.sine"]
    assert sum(node.type.size for node in sines) == 3 * 30
