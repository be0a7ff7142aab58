import jax.numpy as jnp
import pytest
from jax import lax
from support import check_per_device, exchange, plan_with

from hlotool.ir.graph import Kind

NAME = "merge exchanges"

SHAPES = (6, 10), (5, 4, 12)


def merged(body, largest_bytes=1 << 20):
    return check_per_device(body, *SHAPES, dtype="int32", using=plan_with(merged_bytes=largest_bytes))


def siblings(a, b):
    return exchange(a, "z", 0, 1) + 1, exchange(b, "z", 2, 0)


def test_independent_exchanges_of_different_shapes_become_one():
    rewritten = merged(siblings)
    assert rewritten.fired(NAME) == ["2 exchanges sent as one"]
    assert (rewritten.count(Kind.EXCHANGE), rewritten.sent) == (1, 300)


def test_two_chains_merge_stage_by_stage():
    assert merged(lambda a, b: [exchange(x * x, "y", 1, 0) for x in siblings(a, b[:4])]).count(Kind.EXCHANGE) == 2


KEPT = {
    "one needs the other": lambda a, b: exchange(b + exchange(a)[0, 0], "z", 2, 0),
    "other devices": lambda a, b: (exchange(a, "y"), exchange(b, "z", 2, 0)),
    "other element type": lambda a, b: siblings(a, b.astype(jnp.float32)),
    "barrier between": lambda a, b: (lax.optimization_barrier(exchange(a)), exchange(b, "z", 2, 0)),
}


@pytest.mark.parametrize("case", KEPT)
def test_exchanges_stay_apart(case):
    assert merged(KEPT[case]).count(Kind.EXCHANGE) == 2


def test_large_exchanges_stay_apart_but_offer_the_tactic():
    rewritten = merged(siblings, largest_bytes=100)
    assert rewritten.count(Kind.EXCHANGE) == 2
    assert [(site.tactics, site.chosen) for site in rewritten.log.sites.values() if site.key.startswith("merge")] == [
        (("none", "merge"), "none")
    ]
