from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax.numpy.fft import fft, ifft, irfft, rfft
from jax.scipy.signal import fftconvolve
from support import assert_close, check_per_device, noise, optimized, respelling

from hlotool.ir import Kind

NAME = "overlap-save"
PLAN = respelling(NAME, "index maps", smallest_kernel_bytes=1)  # under vmap, a mode's slice is a gather
N = 5400


def framed(body, using=PLAN):
    return check_per_device(body, (3, 5003), (3, 61), dtype="float32", using=using)


def rows(mode):
    return jax.vmap(lambda x, w: fftconvolve(x, w, mode))


def centred(x, shift):
    return jnp.roll(jnp.pad(x, ((0, 0), (0, N - x.shape[1]))), shift, 1)


CONVOLUTIONS = {
    "full": rows("full"),
    "same": rows("same"),
    "valid": rows("valid"),
    "complex": lambda x, w: rows("same")(x * 1j + 1, w - 2j),
    "the filter comes first": lambda x, w: fftconvolve(w[0], x[0]),
    "one filter for all rows": lambda x, w: irfft(rfft(x, N) * rfft(w[0], N)),
    "a bank of filters": lambda x, w: irfft(rfft(x[0], N) * rfft(w, N)),
    "a correlation": lambda x, w: ifft(fft(x, N) * fft(w, N).conj() * 2j),
    "a centred filter and a shifted signal": lambda x, w: ifft(fft(centred(x, -100)) * fft(centred(w, -30))),
    "along the first axis": lambda x, w: irfft(rfft(x.T, N, 0) * rfft(w.T, N, 0), N, 0),
    "a sum over channels": lambda x, w: irfft((rfft(x, N) * rfft(w, N)).sum(0)),
    "channels are mixed": lambda x, w: irfft(jnp.einsum("cf,ocf->of", rfft(x, N), rfft(jnp.stack([w, w * w]), N))),
    "filters in a row and side by side": lambda x, w: ifft((a := fft(x, N)) * (b := fft(w, N)) * b - a * 50),
    "two signals": lambda x, w: ifft(fft(x, N) * fft(w, N) + fft(x * x, N) * fft(w[:, :9], N).conj()),
    "one tap": lambda x, w: irfft(rfft(x, N) * rfft(w[:, :1], N))[:, :4096],
    "a part is read": lambda x, w: rows("full")(x, w)[:, 1234:2777],
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_short_filter_runs_on_frames(name):
    rewritten = framed(CONVOLUTIONS[name])
    assert rewritten.fired(NAME) and all(x.transform.lengths[0] <= 4096 for x in rewritten.nodes(Kind.FFT))


NEAR_MISSES = {
    "it wraps around": lambda x, w: ifft(fft(x, 5040) * fft(w, 5040)),
    "a long filter": lambda x, w: rows("full")(x, x[:, :2500]),
    "a short signal, generously padded": lambda x, w: ifft(fft(x[:, :3000], N) * fft(w, N)),
    "the signal is conjugated": lambda x, w: ifft(fft(x, N).conj() * fft(w, N)),
    "the signal is squared": lambda x, w: ifft((a := fft(x, 10240)) * a * fft(w, 10240)),
    "the filter is added": lambda x, w: ifft(fft(x, N) * (b := fft(w, N)) + b),
    "a shared spectrum": lambda x, w: (ifft((a := fft(x, N)) * fft(w, N)), a),
    "two axes": lambda x, w: fftconvolve(x, w),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert not framed(NEAR_MISSES[name]).fired(NAME)


def test_it_needs_kernels():
    assert not framed(rows("full"), replace(PLAN, idle=frozenset({"FFT kernels"}))).fired(NAME)


@pytest.mark.parametrize(
    ("batch", "dtype", "mode"), [((), "float32", "same"), ((3,), "float32", "full"), ((), "complex64", "valid")]
)
def test_the_counts_choose_one_kernel(batch, dtype, mode):
    def filtered(x, w):
        return jnp.vectorize(lambda row: fftconvolve(row, w, mode), signature="(n)->(m)")(x)

    x, w = noise((*batch, 100_003), dtype), noise((255,), dtype, 1)
    chosen = optimized(filtered, x, w).chosen
    assert chosen.log.has(NAME) and [event.rewrite for event in chosen.log.fired].count("FFT kernels") == 1
    assert_close(chosen.executable(x, w), jax.jit(filtered)(x, w))
