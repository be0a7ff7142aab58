"""Lengths that no single transform in a kernel has."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import both_ways, fused, kernels_in, on_both, transforms, with_kernels
from support import assert_close, check, check_per_device, exchange, noise, rewrite_module

from hlotool.ir import Kind
from hlotool.rewrite.passes import apply_plan
from hlotool.settings import LEAVE

fft, ifft, rfft, irfft = jnp.fft.fft, jnp.fft.ifft, jnp.fft.rfft, jnp.fft.irfft
LONG = 4608


def pinned_off(*keys):
    def rewriting(graph, log):
        log.pins = dict.fromkeys(keys, LEAVE)
        return apply_plan(graph, with_kernels(), log)

    return rewriting


def test_a_long_convolution_takes_three_passes():
    rewritten = on_both(lambda x, h: ifft(fft(x) * h), noise((2, LONG)), noise((LONG,)))
    assert rewritten.fired("four-step") and [len(each) for each in transforms(rewritten)] == [1, 2, 1]


def test_rewriting_builds_no_table_as_long_as_the_row():
    length = 1 << 24
    program = jax.jit(lambda x: jnp.diff(abs(ifft(jnp.pad(x, (0, length))))))
    module = program.lower(jax.ShapeDtypeStruct((length,), "complex64")).compiler_ir()
    tracemalloc.start()
    try:
        assert kernels_in(rewrite_module(module, with_kernels())[0])
        assert tracemalloc.get_traced_memory()[1] < 4 * length
    finally:
        tracemalloc.stop()


def test_a_prime_length_is_one_kernel():
    rewritten = on_both(fft, noise((20, 37)))
    assert rewritten.fired("Bluestein") and len(kernels_in(rewritten)) == 1


@pytest.mark.parametrize("length", [31, 4096])
def test_many_rows_that_fit_need_neither(length):
    assert fused(fft, noise((32, length))).log.rewrites == ["FFT kernels"]


@pytest.mark.parametrize(
    "program",
    [
        lambda x: fft(x, LONG)[:, 100:4000:3],
        lambda x: fft(x, LONG)[:, 70:71],
        lambda x: fft(x, LONG)[:, 128:128],
        lambda x: fft(x, LONG)[1:],
        lambda x: fft(x, LONG)[1:, 5:],
        lambda x: fft(jnp.pad(x * x[:1] + 2, ((0, 0), (0, LONG - 1000)), constant_values=3)),
        lambda x: fft(jnp.pad(x, ((0, 0), (7, LONG - 1007)))),
        lambda x: fft(jnp.pad(x[:, :10], ((0, 1), (0, LONG - 10)))),
        lambda x: fft(lax.pad(x, x[0, 0], ((0, 0, 0), (0, LONG - 1999, 1)))),
        lambda x: fft(jnp.pad(jnp.where(x[0, 0].real > 0, x, 2 * x), ((0, 0), (0, LONG - 1000)))),
        lambda x: irfft(rfft(x.real, LONG) * rfft(x.imag[0], LONG))[:, 999:1999],
        lambda x: irfft((rfft(x.real, LONG) * rfft(x.imag, LONG).conj()).sum(0)),
        lambda x: irfft(jnp.roll(rfft(x.real, LONG), 3, -1)[::-1] * 1j),
        lambda x: irfft(rfft(x.real, LONG) * jnp.arange(LONG // 2 + 1) * (1 + 1j), LONG + 1),
        lambda x: irfft(rfft(x.real, LONG) / jnp.abs(rfft(x.imag, LONG)).sum(-1, keepdims=True)),
        lambda x: irfft(x, 2 * LONG),
        lambda x: irfft(jnp.einsum("ab,bc->ac", x[:, :2], rfft(x.real, LONG))),
        lambda x: ifft(fft(x, 37 * 128) ** 2),
    ],
)
def test_pads_slices_and_products_around_long_transforms(program):
    fused(program, noise((2, 1000)))


@pytest.mark.parametrize("length", [16 * 37, 17 * 37, 17 * 18, 16 * 18])
def test_real_transforms_with_factors_of_either_parity(length):
    rewritten = fused(lambda x, s: (rfft(x), irfft(s, length)), noise((2, length), "f"), noise((2, length // 2 + 1)))
    assert len(rewritten.fired("four-step")) >= 2


@pytest.mark.parametrize("shape", [(37, 12), (LONG, 3), (1, 41), (41, 1)])
def test_one_awkward_axis_costs_the_others_nothing(shape):
    def program(x):
        return jnp.fft.ifftn(x), jnp.fft.irfftn(jnp.fft.rfftn(x.real) * (1 + 1j), shape)

    left = fused(program, noise(shape)).nodes(Kind.FFT)
    assert all(node.transform.lengths == (1,) for node in left)


@pytest.mark.parametrize(
    ("key", "length", "reason"),
    [
        ("four-step", 8192, "its length 8192 is above 4096, the most for one kernel, and `four-step` is off"),
        ("bluestein", 37, "`Bluestein` is off. The nearest lengths without one are 36 and 38"),
    ],
)
def test_a_length_whose_rewrite_is_off_stays_with_xla(key, length, reason):
    rewritten = check(jnp.fft.fft2, noise((6, length)), using=pinned_off(key))
    assert transforms(rewritten) == [[("FFT", 6)]] and reason in rewritten.declined("FFT kernels")[0]


def test_awkward_lengths_between_exchanges():
    def body(x):
        return irfft(exchange(fft(exchange(x), axis=0), "y", 0, 0), 2 * 37)

    assert not check_per_device(body, (6 * 37, 38), using=with_kernels()).count(Kind.FFT)


@pytest.mark.slow
@pytest.mark.parametrize("length", [37, 2 * 2053, LONG, 17 * 19 * 21])
def test_large_values_stay_finite_and_a_nan_spoils_only_its_row(length):
    x = np.zeros((3, length), "complex64")
    x[0, 1], x[1, 2], x[2, 3] = 1e38, np.nan, 1e-30
    _, ours, theirs = both_ways(lambda x: (fft(x), ifft(x), rfft(x.real), irfft(x[:, : length // 2 + 1], length)), x)
    for got, wanted in zip(ours(x), theirs(x), strict=True):
        for row in (0, 2):
            if np.isfinite(wanted[row]).all():
                assert_close(got[row], wanted[row], 1e-4)
