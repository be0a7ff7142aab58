import jax.numpy as jnp
import pytest
from jax import lax
from programs import pencils
from support import check_per_device, exchange

from hlotool.ir.graph import Kind
from hlotool.rewrite.linearity import NAME
from hlotool.rewrite.plan import Plan

SHAPE = (4, 10, 18)
fft, ifft = jnp.fft.fft, jnp.fft.ifft


def simplified(body, dtype="complex64"):
    return check_per_device(body, SHAPE, SHAPE, dtype=dtype, using=Plan(simplify=True))


def ramp(axis):
    return 1 + lax.broadcasted_iota("float32", SHAPE, axis)


MERGED = {
    "difference": lambda a, b: fft(a) - fft(b),
    "both negated": lambda a, b: -ifft(a) - ifft(b),
    "scalars": lambda a, b: 2j * fft(a) + fft(b) / 3,
    "scalar that differs by device": lambda a, b: fft(a) * lax.axis_index("z") + fft(b),
    "other terms between": lambda a, b: fft(a) - (b - fft(b)) + a,
    "views and a reversal": lambda a, b: jnp.flip(fft(a).T, 0) + jnp.flip(fft(b).T, 0),
    "multipliers along other axes": lambda a, b: fft(a) * ramp(0) - fft(b) / ramp(1),
    "inverse real": lambda a, b: jnp.fft.irfft(a) - 3 * jnp.fft.irfft(b),
    "real, one complex factor for both": lambda a, b: 2j * jnp.fft.rfft(a.real) + 2j * jnp.fft.rfft(b.imag),
}


@pytest.mark.parametrize("case", MERGED)
def test_sum_of_transforms_becomes_one(case):
    rewritten = simplified(MERGED[case])
    assert rewritten.fired(NAME)
    assert rewritten.count(Kind.FFT) == 1


KEPT = {
    "other direction": lambda a, b: fft(a) + ifft(b),
    "other axis": lambda a, b: fft(a) + fft(b, axis=1),
    "product": lambda a, b: fft(a) * fft(b),
    "conjugate": lambda a, b: fft(a) + jnp.conj(fft(b)),
    "reciprocal": lambda a, b: fft(a) + 1 / (fft(b) + 100),
    "reversed differently": lambda a, b: jnp.flip(fft(a), 0) + jnp.flip(fft(b), 1),
    "multiplier along the transformed axis": lambda a, b: fft(a) * ramp(2) + fft(b),
    "complex factor of a real transform": lambda a, b: 2j * jnp.fft.rfft(a.real) + jnp.fft.rfft(b.real),
    "term that is read elsewhere": lambda a, b: ((first := fft(a)) + fft(b), first),
    "barrier": lambda a, b: lax.optimization_barrier(fft(a)) + fft(b),
}


@pytest.mark.parametrize("case", KEPT)
def test_transforms_stay_apart(case):
    rewritten = simplified(KEPT[case])
    assert (rewritten.fired(NAME), rewritten.count(Kind.FFT)) == ([], 2)


def test_whole_chains_merge():
    rewritten = simplified(lambda a, b: sum([pencils(a), -0.5 * pencils(b), pencils(a * b)]))
    assert (rewritten.count(Kind.FFT), rewritten.count(Kind.EXCHANGE)) == (3, 2)


def test_scalar_that_differs_by_peer_does_not_enter_an_exchange():
    rewritten = simplified(lambda a, b: exchange(a, "z", 2, 0) * a[0, 0, 0] + exchange(b, "z", 2, 0), "float32")
    assert not rewritten.fired(NAME)


def test_exchanges_among_other_devices_stay_apart():
    rewritten = simplified(lambda a, b: exchange(a, ("z", "y"), 2, 0) + exchange(b, ("y", "z"), 2, 0))
    assert rewritten.count(Kind.EXCHANGE) == 2
