import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from programs import pencils, pencils_in_place
from support import alone, check, check_per_device, exchange, noise, plan_with

from hlotool.ir.graph import Kind
from hlotool.layout.pbqp import cheapest
from hlotool.rewrite.memory.axis_order import choose_axis_orders


def test_chain_of_views_is_one_transpose():
    rewritten = check(
        lambda x: x.transpose(2, 0, 1).reshape(7, 5, 2, 3).swapaxes(0, 2).reshape(10, 21), noise((5, 6, 7))
    )
    assert rewritten.count(Kind.TRANSPOSE) == 1


def test_views_that_do_not_compose_keep_both_transposes():
    assert check(lambda x: x.T.reshape(2, 3).T, noise((2, 3))).count(Kind.TRANSPOSE) == 2


@pytest.mark.parametrize("program", [pencils, pencils_in_place])
def test_exchange_costs_at_most_a_pack_and_an_unpack(program):
    rewritten = check_per_device(program, (4, 15, 18))
    assert rewritten.count(Kind.TRANSPOSE) <= 4 + (program is pencils_in_place)
    assert [node.axes for node in rewritten.nodes(Kind.EXCHANGE)] == [(0,), (0,)]


def test_exchange_costs_no_copy_where_the_order_fits():
    assert not check_per_device(lambda x: jnp.fft.fft(exchange(jnp.fft.fft(x))), (6, 5, 7)).count(Kind.TRANSPOSE)


WRAPPED = {
    "pointwise": lambda x: x * x.real,
    "broadcast and iota": lambda x: x * lax.broadcasted_iota("float32", x.shape, 0),
    "slice": lambda x: x[1:, :, ::2],
    "pad": lambda x: lax.pad(x, 1j, [(1, 0, 0), (0, 2, 0), (0, 0, 1)]),
    "concatenate": lambda x: jnp.concatenate([x, x * x], 2),
    "reverse": lambda x: x[::-1],
    "reduce": lambda x: x - x.sum(0),
    "dot": lambda x: jnp.einsum("abc,ad->dbc", x, lax.broadcasted_iota("float32", (5, 4), 0).astype(x.dtype)),
    "while": lambda x: lax.fori_loop(0, 3, lambda _, z: jnp.fft.fft(z * z.real, axis=1) / 100, x),
}


@pytest.mark.parametrize("op", WRAPPED)
def test_op_between_two_transforms_takes_their_order(op):
    rewritten = check(lambda x: jnp.fft.ifft(WRAPPED[op](jnp.fft.fft(x, axis=1)), axis=1), noise((5, 6, 7)))
    copies = [node for node in rewritten.nodes(Kind.TRANSPOSE) if node.operands[0].kind is not Kind.BROADCAST]
    assert len(copies) == 2


def test_op_without_a_table_entry_gets_its_written_order():
    def wall(x):
        return jnp.sort(x, 0, stable=False)

    rewritten = check(lambda x: jnp.fft.ifft(wall(jnp.fft.fft(x, axis=1)), axis=1), noise((5, 6, 7)))
    assert rewritten.count(Kind.TRANSPOSE) == 4


def test_flat_payloads_have_two_axes():
    rewritten = check_per_device(pencils, (4, 15, 18), using=plan_with(picks_payload_layouts=True))
    assert [node.shape for node in rewritten.nodes(Kind.EXCHANGE)] == [(3, 360), (2, 540)]


@pytest.mark.parametrize("seed", range(5))
def test_search_is_exact_on_a_ring_with_a_tail(seed):
    rng, sizes = np.random.default_rng(seed), (3, 2, 4, 3, 1, 2)
    single = [rng.random(size) for size in sizes]
    pairs = [(a, b, rng.random((sizes[a], sizes[b]))) for a, b in ((0, 1), (1, 2), (2, 3), (3, 0), (3, 4), (4, 5))]

    def total(choices):
        own = sum(costs[choice] for costs, choice in zip(single, choices, strict=True))
        return own + sum(costs[choices[a], choices[b]] for a, b, costs in pairs)

    assert tuple(cheapest(single, pairs)) == min(itertools.product(*map(range, sizes)), key=total)


def test_on_a_cpu_the_swapped_axes_stay_neighbours():
    def along_width(x):
        return jnp.fft.rfft(x.transpose(2, 0, 1))[..., :3].transpose(1, 2, 0)

    def transformed(cached):
        using = alone(choose_axis_orders, cache_bytes=1 << 20 if cached else None)
        return [node.operands[0].shape for node in check(along_width, x, using=using).nodes(Kind.FFT)]

    x = noise((90, 100, 14), "float32")
    assert (transformed(cached=False), transformed(cached=True)) == ([(14, 90, 100)], [(90, 14, 100)])
