import jax.numpy as jnp
import pytest
from jax import lax
from programs import pencils
from support import check_per_device, exchange, plan_with

from hlotool.ir.graph import Kind

NAME = "linearity"

SHAPE = (4, 10, 18)
fft, ifft = jnp.fft.fft, jnp.fft.ifft


def simplified(body, dtype="complex64"):
    return check_per_device(body, SHAPE, SHAPE, dtype=dtype, using=plan_with(simplify=True))


def ramp(axis):
    return 1 + lax.broadcasted_iota("float32", SHAPE, axis)


MERGED = {
    "difference": lambda a, b: ifft(a) - ifft(b),
    "both negated": lambda a, b: -ifft(a) - ifft(b),
    "scalars": lambda a, b: 2j * ifft(a) + ifft(b) / 3,
    "scalar that differs by device": lambda a, b: ifft(a) * lax.axis_index("z") + ifft(b),
    "other terms between": lambda a, b: ifft(a) - (b - ifft(b)) + a,
    "views and a reversal": lambda a, b: jnp.flip(ifft(a).T, 0) + jnp.flip(ifft(b).T, 0),
    "multipliers along other axes": lambda a, b: ifft(a) * ramp(0) - ifft(b) / ramp(1),
    "inverse real": lambda a, b: jnp.fft.irfft(a) - 3 * jnp.fft.irfft(b),
}


@pytest.mark.parametrize("case", MERGED)
def test_sum_of_transforms_becomes_one(case):
    rewritten = simplified(MERGED[case])
    assert rewritten.fired(NAME)
    assert rewritten.count(Kind.FFT) == 1


KEPT = {
    "other direction": lambda a, b: fft(a) + ifft(b),
    "other axis": lambda a, b: ifft(a) + ifft(b, axis=1),
    "product": lambda a, b: ifft(a) * ifft(b),
    "conjugate": lambda a, b: ifft(a) + jnp.conj(ifft(b)),
    "reciprocal": lambda a, b: ifft(a) + 1 / (ifft(b) + 100),
    "reversed differently": lambda a, b: jnp.flip(ifft(a), 0) + jnp.flip(ifft(b), 1),
    "multiplier along the transformed axis": lambda a, b: ifft(a) * ramp(2) + ifft(b),
    "complex factor of a real transform": lambda a, b: 2j * jnp.fft.rfft(a.real) + jnp.fft.rfft(b.real),
    "term that is read elsewhere": lambda a, b: ((first := ifft(a)) + ifft(b), first),
    "forward, whose small term a later filter may need": lambda a, b: fft(a) + fft(b),
    "inverse of real data": lambda a, b: ifft(a.real) + ifft(b.real),
    "inverse, and then a filter": lambda a, b: (ifft(a) + ifft(b)) * ramp(2),
    "barrier": lambda a, b: lax.optimization_barrier(ifft(a)) + ifft(b),
}


@pytest.mark.parametrize("case", KEPT)
def test_transforms_stay_apart(case):
    rewritten = simplified(KEPT[case])
    assert (rewritten.fired(NAME), rewritten.count(Kind.FFT)) == ([], 2)


def test_forward_transforms_merge_if_the_sum_is_transformed_back_at_once():
    def program(a, b, weights=1):
        return ifft((fft(a) + 2 * fft(b) + a) * weights)

    assert simplified(program).fired(NAME)
    assert simplified(lambda a, b: program(a, b, ramp(2))).declined(NAME)


def test_a_filter_after_inverse_transforms_of_spectra_stops_nothing():
    assert simplified(lambda a, b: (ifft(fft(a) * ramp(2)) + ifft(fft(b) / ramp(2))) * ramp(2)).fired(NAME)


def test_whole_chains_merge():
    rewritten = simplified(lambda a, b: sum([pencils(a), -0.5 * pencils(b), pencils(a * b)]))
    assert (rewritten.count(Kind.FFT), rewritten.count(Kind.EXCHANGE)) == (3, 2)


def test_scalar_that_differs_by_peer_does_not_enter_an_exchange():
    rewritten = simplified(lambda a, b: exchange(a, "z", 2, 0) * a[0, 0, 0] + exchange(b, "z", 2, 0), "float32")
    assert not rewritten.fired(NAME)


def test_exchanges_among_other_devices_stay_apart():
    rewritten = simplified(lambda a, b: exchange(a, ("z", "y"), 2, 0) + exchange(b, ("y", "z"), 2, 0))
    assert rewritten.count(Kind.EXCHANGE) == 2
