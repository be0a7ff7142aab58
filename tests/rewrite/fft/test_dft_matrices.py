import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.numpy.fft import fft, ifft, irfft, rfft
from support import check_per_device, noise, respelling, rewrite_module

from hlotool.ir import Kind
from hlotool.xla.compiling.lowered import LoweredCompiler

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


def test_double_precision_has_no_wider_type_to_multiply_in(x64):
    assert not check_per_device(fft, (65, 11), dtype="complex128", using=respelling(NAME)).fired(NAME)


STEPS = np.arange(1024)
PATTERNS = {"a mean": 1, "the highest frequency": (-1) ** STEPS, "a square wave": (-1) ** (STEPS // 64)}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("length", [1024, 8192], ids=["whole", "padded"])
def test_a_large_pattern_does_not_leak_into_other_frequencies(pattern, length):
    x = (1e5 * PATTERNS[pattern] + noise((128, 1024), "float32")).astype("float32")
    step = length // 1024

    def function(x, rfft=rfft):
        return rfft(x, length)[:, step : 8 * step][:, ::step]

    exact = function(x.astype(float), np.fft.rfft)
    compiler = LoweredCompiler(jax.jit(function).lower(x))
    rewritten, module = rewrite_module(compiler.module, respelling(NAME, product_speedup=64))
    stock, ours = (np.abs(compiler.compile(each)(x) - exact).max() for each in (compiler.module, module))
    assert rewritten.fired(NAME) and ours <= 2 * stock
