import jax.numpy as jnp
import pytest
from jax import lax
from programs import pencils_in_place
from support import check_per_device, exchange, plan_with

from hlotool.ir.graph import Kind

NAME = "shared stages"

SHAPE = (4, 15, 18)


def simplified(body, *shapes):
    return check_per_device(body, SHAPE, *shapes, using=plan_with(simplify=True))


def wavenumbers(axis, offset=1):
    return lax.broadcast_in_dim(jnp.arange(SHAPE[axis], dtype="float32") + offset, SHAPE, (axis,))


def test_multipliers_along_other_axes_wait_for_one_transform():
    rewritten = simplified(lambda x: [jnp.fft.fft(y) for y in (x, x * wavenumbers(0), x / wavenumbers(1))])
    assert rewritten.fired(NAME) == ["one FFT in place of 3 of the same array"]
    assert rewritten.count(Kind.FFT) == 1


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_multiplier_that_differs_by_peer_is_exchanged_too(axis):
    def program(x):
        return [exchange(y, "z", 2, 0) for y in (x, x * wavenumbers(axis, lax.axis_index("z")))]

    rewritten = simplified(program)
    assert rewritten.fired(NAME)
    assert 4 * 15 * 18 < rewritten.sent < 4 * 15 * 18 + 50


def test_parts_of_a_gradient_share_the_stages_that_they_can():
    rewritten = simplified(lambda x: [pencils_in_place(1j * wavenumbers(axis) * x) for axis in range(3)])
    assert (rewritten.count(Kind.FFT), rewritten.count(Kind.EXCHANGE)) == (8, 5)


KEPT = {
    "multiplier along the transformed axis": lambda x, w: (jnp.fft.fft(x), jnp.fft.fft(x * wavenumbers(2))),
    "multiplier that a reshape moves there": lambda x, w: [
        jnp.fft.fft(y.reshape(4, 5, 54)) for y in (x, x * wavenumbers(1))
    ],
    "whole array as the multiplier": lambda x, w: (jnp.fft.fft(x), jnp.fft.fft(x * w)),
    "array as the divisor": lambda x, w: (jnp.fft.fft(x), jnp.fft.fft(wavenumbers(0) / x)),
    "sum": lambda x, w: (jnp.fft.fft(x), jnp.fft.fft(x + wavenumbers(0))),
    "other direction": lambda x, w: (jnp.fft.fft(x), jnp.fft.ifft(x * wavenumbers(0))),
    "barrier": lambda x, w: (lax.optimization_barrier(jnp.fft.fft(x)), jnp.fft.fft(x * wavenumbers(0))),
}


@pytest.mark.parametrize("case", KEPT)
def test_siblings_keep_their_own_transforms(case):
    rewritten = simplified(KEPT[case], SHAPE)
    assert (rewritten.fired(NAME), rewritten.count(Kind.FFT)) == ([], 2)
