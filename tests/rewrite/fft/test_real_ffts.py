import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.numpy.fft import fft, fft2, fftfreq, fftn, ifft, ifft2, ifftn
from spectral import (
    pencil_fft,
    pencil_ifft,
    sent_before,
    simplified,
    simplified_per_device,
    slab_fft,
    slab_ifft,
    transforms,
)
from support import P, assert_close, exchange, grid, noise, optimized, placed

from hlotool.ir.graph import Kind

SHAPE = (6, 5, 9)


def filtered(x, kernel):
    return ifftn(fftn(x) * kernel).real


@pytest.mark.parametrize(
    ("shape", "kernel_shape", "dtype"),
    [
        (SHAPE, SHAPE, "float32"),
        (SHAPE, SHAPE, "complex64"),
        ((7, 3, 10), (7, 3, 10), "complex64"),
        ((7, 3, 10), (7, 1, 1), "complex64"),
        ((11,), (11,), "complex64"),
    ],
)
def test_any_kernel_is_applied_to_half_the_spectrum(shape, kernel_shape, dtype):
    result = simplified(filtered, noise(shape, "float32"), noise(kernel_shape, dtype, seed=1))
    assert result.fired("real FFTs")
    assert transforms(result) == [("RFFT", *sorted(shape)), ("IRFFT", *sorted(shape))]


@pytest.mark.parametrize(
    "spectral",
    [
        pytest.param(lambda a, b: a * jnp.exp(-(fftfreq(10) ** 2) - fftfreq(7)[:, None] ** 2), id="symmetric"),
        pytest.param(lambda a, b: a * 1j * fftfreq(10), id="a derivative, odd but at the middle frequency"),
        pytest.param(lambda a, b: a * jnp.conj(b), id="a correlation"),
        pytest.param(lambda a, b: a * b, id="a convolution"),
        pytest.param(lambda a, b: jnp.sin(a / 9 + 1j) + jnp.abs(b), id="not linear"),
    ],
)
def test_any_pointwise_function_of_real_spectra(spectral):
    x, y = (noise((7, 10), "float32", seed) for seed in range(2))
    result = simplified(lambda x, y: ifft2(spectral(fft2(x), fft2(y))).real, x, y)
    assert {kind for kind, *_ in transforms(result)} == {"RFFT", "IRFFT"}


def test_normalised_transforms():
    def program(x, kernel):
        return ifftn(fftn(x, norm="ortho") * kernel, norm="ortho").real

    result = simplified(program, noise(SHAPE, "float32"), noise(SHAPE))
    assert transforms(result) == [("RFFT", 5, 6, 9), ("IRFFT", 5, 6, 9)]


def test_the_directions_may_be_swapped():
    result = simplified(lambda x, k: fft2(ifft2(x) * k).real, noise((7, 10), "float32"), noise((7, 10)))
    assert result.fired("real FFTs")


def test_a_short_last_axis_leaves_another_to_halve():
    result = simplified(filtered, noise((11, 2), "float32"), noise((11, 2)))
    assert result.fired("real FFTs") == ["6 of 11 frequencies are enough for a real result"]


def test_double_precision(x64):
    result = simplified(filtered, noise(SHAPE, "float64"), noise(SHAPE, "complex128"), tolerance=1e-13)
    assert result.fired("real FFTs")


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda x, k: filtered(x + 1j * x[::-1], k), id="complex input"),
        pytest.param(lambda x, k: ifftn(fftn(x) * k), id="complex result"),
        pytest.param(lambda x, k: jnp.abs(ifftn(fftn(x) * k)), id="its modulus"),
        pytest.param(lambda x, k: ((y := ifftn(fftn(x) * k)).real, y.imag), id="both parts"),
        pytest.param(lambda x, k: (ifftn(fftn(x) * k) * 1j).real, id="an imaginary factor last"),
        pytest.param(lambda x, k: ifft(fft(x, axis=0) * k, axis=2).real, id="another axis back"),
        pytest.param(lambda x, k: lax.optimization_barrier(ifftn(fftn(x) * k)).real, id="a barrier"),
    ],
)
def test_near_misses_stay_complex(program):
    assert not simplified(program, noise(SHAPE, "float32"), noise(SHAPE)).fired("real FFTs")


def test_very_short_axes_are_declined_with_a_reason():
    result = simplified(lambda x, k: ifft(fft(x) * k).real, noise((3, 2), "float32"), noise((3, 2)))
    assert "too short" in result.declined("real FFTs")[0]


KERNELS = {
    "complex": lambda k: k,
    "real": lambda k: k.real,
    "a vector that differs by device": lambda k: k[:, :1, :1],
    "built from the place": lambda k: jnp.arange(k.shape[2]) * 1j + lax.axis_index("z") - 2 * lax.axis_index("y"),
    "the same everywhere": lambda k: jnp.exp(1j * jnp.arange(k.shape[1]))[:, None],
}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("there", "back", "shape", "spectrum", "share"),
    [
        pytest.param(slab_fft, slab_ifft, (5, 12, 14), (15, 4, 14), 8 / 14, id="slab"),
        pytest.param(pencil_fft, pencil_ifft, (5, 6, 22), (15, 4, 11), 6 / 11, id="pencil"),
    ],
)
def test_exchanges_send_half(there, back, shape, spectrum, share, kernel):
    result = simplified_per_device(lambda x, k: back(there(x.real) * KERNELS[kernel](k)).real, shape, spectrum)
    assert result.fired("real FFTs")
    assert result.sent <= share * sent_before(result) + 1


@pytest.mark.parametrize(
    ("steps", "fires"),
    [
        pytest.param([(("z", "y"), 1, 0)], True, id="both mesh axes at once"),
        pytest.param([("y", 1, 0), ("z", 1, 0)], True, id="one axis spread twice"),
        pytest.param([(("y", "z"), 1, 0), ("z", 0, 2)], False, id="part of it gathered on another axis"),
    ],
)
def test_a_frequency_spread_over_both_mesh_axes(steps, fires):
    def program(x, kernel):
        x = fft2(x.real)
        for name, split, join in steps:
            x = exchange(x, name, split, join)
        x = x * kernel.reshape(x.shape)
        for name, split, join in reversed(steps):
            x = exchange(x, name, join, split)
        return ifft2(x).real

    assert simplified_per_device(program, (2, 24, 7), (2, 24, 7)).log.has("real FFTs") == fires


def test_a_complex_field_is_sent_whole():
    result = simplified_per_device(lambda x, k: pencil_ifft(pencil_fft(x) * k).real, (5, 6, 22), (15, 4, 11))
    assert not result.fired("real FFTs")
    assert (result.count(Kind.EXCHANGE), result.sent) == (4, sent_before(result))


@pytest.mark.parametrize("spec", [P("z"), P("z", "y")], ids=["slab", "pencil"])
def test_automatically_sharded_transforms(spec):
    mesh, shape = grid(), (12, 18, 30)
    x, kernel = placed(noise(shape, "float32"), mesh, spec), placed(noise(shape), mesh, spec)
    outcome = optimized(filtered, x, kernel)
    assert outcome.chosen.log.has("real FFTs")
    assert outcome.chosen.traffic.wire < outcome.original.traffic.wire
    assert_close(outcome.chosen.executable(x, kernel), np.fft.ifftn(np.fft.fftn(x) * np.asarray(kernel)).real)
