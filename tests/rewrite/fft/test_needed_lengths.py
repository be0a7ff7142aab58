import jax
import jax.numpy as jnp
import pytest
from jax.numpy.fft import fft, ifft, irfft, rfft
from jax.scipy.signal import fftconvolve
from support import check, check_per_device, noise, respelling

from hlotool.ir import Kind

NAME = "needed length"
PLAN = respelling(NAME, "index maps")  # under vmap, a mode's slice is a gather


def shortened(body):
    return check_per_device(body, (5, 27), (5, 19), dtype="float32", using=PLAN)


def lengths(rewritten):
    return {length for node in rewritten.nodes(Kind.FFT) for length in node.transform.lengths}


def whole(x, w, length=45):
    return irfft(rfft(x, length) * rfft(w, length), length)


CONVOLUTIONS = {
    "valid": ({28}, jax.vmap(lambda x, w: fftconvolve(x, w, "valid"))),
    "same": ({36}, jax.vmap(lambda x, w: fftconvolve(x, w, "same"))),
    "complex": ({28}, jax.vmap(lambda x, w: fftconvolve(x * 1j, w + 1j, "valid"))),
    "two axes": ({6, 28}, lambda x, w: fftconvolve(x, w[:4], "valid")),
    "lags on both sides of zero": ({30}, lambda x, w: jnp.roll(ifft(fft(x, 64) * fft(w, 64).conj()), 3, 1)[:, :7]),
    "two readers": ({32}, lambda x, w: (whole(x, w)[:, 14:16], whole(x, w)[:, 29:31])),
    "a mask": ({28}, lambda x, w: jnp.where(abs(jnp.arange(45) - 22) < 3, whole(x, w), 0)),
    "a sum of spectra": ({28}, lambda x, w: ifft((fft(x, 45) * fft(w, 45)).sum(0))[20:25]),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_it_wraps_around_only_where_it_is_not_read(name):
    wanted, body = CONVOLUTIONS[name]
    assert lengths(shortened(body)) == wanted


@pytest.mark.parametrize(
    ("start", "limit", "length"), [(15, 30, 30), (14, 30, 32), (15, 31, 32), (13, 32, 32), (12, 32, 36)]
)
def test_the_length_is_tight(start, limit, length):
    x, w = noise((27,), "float32"), noise((19,), "float32", 1)
    assert lengths(check(lambda x, w: whole(x, w)[start:limit], x, w, using=PLAN)) == {length}


NEAR_MISSES = {
    "all is read": whole,
    "the start is read": lambda x, w: whole(x, w)[:, :27],
    "both ends are read": lambda x, w: (whole(x, w)[:, 20:25], whole(x, w)[:, ::44]),
    "it is summed too": lambda x, w: (y := whole(x, w))[:, 20:25] / y.max(),
    "it wraps around already": lambda x, w: whole(x, w, 44)[:, 20:25],
    "only its padding is read": lambda x, w: whole(x, w, 64)[:, 50:] + 1,
    "a filter": lambda x, w: ifft(fft(x, 45) * fft(w, 45).real)[:, 20:25],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert not shortened(NEAR_MISSES[name]).fired(NAME)
