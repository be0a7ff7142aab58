import jax.numpy as jnp
import pytest
from jax.numpy.fft import fft, ifft, irfft, rfft
from support import check_per_device, respelling

from hlotool.ir import Kind

NAME = "DFT as product"


def multiplied(body, shape, **machine):
    return check_per_device(body, shape, using=respelling(NAME, **machine))


TRANSFORMS = {
    "whole": (11, lambda x: (fft(x), ifft(x), rfft(x.real))),
    "inverse real, of either parity": (7, lambda x: (irfft(x, 12), irfft(x, 13))),
    "few outputs": (90, lambda x: (rfft(x.real)[:, 1:5], jnp.fft.fftshift(ifft(x), 1)[:, 42:48])),
    "few inputs": (4, lambda x: (irfft(x, 90), fft(x, 90))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_short_or_truncated_transform_is_a_product(name):
    length, body = TRANSFORMS[name]
    rewritten = multiplied(body, (65, length))
    assert rewritten.fired(NAME) and not rewritten.count(Kind.FFT)


@pytest.mark.parametrize(
    ("shape", "machine"),
    [((65, 90), {}), ((5, 11), {}), ((65, 12), {"smallest_kernel_bytes": 1})],
    ids=["long", "few rows", "a kernel serves it"],
)
def test_near_misses(shape, machine):
    plan = respelling(NAME, "FFT kernels", **machine)
    assert not check_per_device(fft, shape, using=plan).fired(NAME)
