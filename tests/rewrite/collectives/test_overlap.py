import jax.numpy as jnp
from jax import lax
from support import check_per_device, exchange, plan_with, plans_on

from hlotool.ir.graph import Kind

NAME = "overlap"


def fft_exchange_fft(x):
    return jnp.fft.fft(exchange(jnp.fft.fft(x), "z", 2, 0), axis=0)


def exchange_then_product(x, weights):
    return jnp.einsum("abc,ad->dbc", exchange(x, "z", 2, 0), weights)


def test_chunks_may_differ_in_length():
    rewritten = check_per_device(fft_exchange_fft, (5, 11, 9), using=plan_with(overlaps_exchanges=True))
    assert rewritten.fired(NAME) == ["an exchange and 2 compute ops in 4 chunks"]
    assert sorted(node.type.size // 45 for node in rewritten.nodes(Kind.EXCHANGE)) == [2, 3, 3, 3]


def test_matrix_product_is_cut_unless_the_plan_is_exact():
    shapes = (5, 11, 9), (15, 7)
    assert (
        check_per_device(exchange_then_product, *shapes, using=plan_with(overlaps_exchanges=True)).count(Kind.DOT) == 4
    )
    assert (
        check_per_device(exchange_then_product, *shapes, using=plan_with(exact=True, overlaps_exchanges=True)).count(
            Kind.DOT
        )
        == 1
    )


def test_exchange_with_no_compute_in_its_span_is_declined():
    def fenced(x):
        return jnp.fft.fft(lax.optimization_barrier(exchange(x, "z", 2, 0)), axis=0)

    rewritten = check_per_device(fenced, (5, 11, 9), using=plan_with(overlaps_exchanges=True))
    assert rewritten.declined(NAME)
    assert rewritten.count(Kind.EXCHANGE) == 1


def test_overlap_is_off_unless_asked_for():
    for asked in (False, True):
        plan = plans_on("gpu", overlap=asked)[-1]
        assert bool(check_per_device(fft_exchange_fft, (5, 11, 9), using=plan).fired(NAME)) == asked
