import jax.numpy as jnp
import pytest
from jax.numpy.fft import fft, ifft, irfft, irfft2, rfft, rfft2
from support import check_per_device, respelling

from hlotool.ir import Kind

NAME = "fast length"


def rounded(body):
    return check_per_device(body, (5, 17), (5, 7), dtype="float32", using=respelling(NAME))


def lengths(rewritten):
    return {length for node in rewritten.nodes(Kind.FFT) for length in node.transform.lengths}


CONVOLUTIONS = {
    "real": ({24}, lambda x, w: irfft(rfft(x, 23) * rfft(w, 23), 23)),
    "a correlation": ({24}, lambda x, w: ifft(fft(x, 23) * fft(w, 23).conj() * 2j)),
    "generous padding": ({24}, lambda x, w: irfft(rfft(x, 64) * rfft(w, 64))),
    "a sum of spectra": ({24}, lambda x, w: ifft((fft(x, 29) * fft(w, 29) - fft(x, 29)).sum(0))),
    "a centred kernel": ({24}, lambda x, w: ifft(fft(x, 23) * fft(jnp.roll(jnp.pad(w, ((0, 0), (0, 16))), -3, 1)))),
    "two axes": ({10, 24}, lambda x, w: irfft2(rfft2(x, (11, 23)) * rfft2(w, (11, 23)), (11, 23))),
    "one axis is circular": ({5, 24}, lambda x, w: irfft2(rfft2(x, (5, 23)) * rfft2(w, (5, 23)), (5, 23))),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_padded_convolution_runs_at_a_fast_length(name):
    wanted, body = CONVOLUTIONS[name]
    assert lengths(rounded(body)) == wanted


def powers(x, w):
    spectrum = fft(w / 100, 23)
    for _ in range(62):
        spectrum *= spectrum
    return ifft(spectrum) + 1


NEAR_MISSES = {
    "it wraps around": lambda x, w: ifft(fft(x, 22) * fft(w, 22)),
    "a shared spectrum": lambda x, w: (ifft((spectrum := fft(x, 23)) * fft(w, 23)), ifft(spectrum * spectrum)),
    "a filter": lambda x, w: ifft(fft(x, 23) * fft(w, 23).real),
    "half a spectrum times i": lambda x, w: irfft(rfft(x, 23) * rfft(w, 23) * 1j, 23),
    "another parity": lambda x, w: irfft(rfft(x, 26) * rfft(w, 26), 27),
    "padded with ones": lambda x, w: ifft(fft(x, 23) * fft(jnp.pad(w, ((0, 0), (0, 16)), constant_values=1))),
    "a support beyond any integer": powers,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert not rounded(NEAR_MISSES[name]).fired(NAME)
