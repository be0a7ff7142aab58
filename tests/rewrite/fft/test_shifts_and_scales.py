import jax.numpy as jnp
import pytest
from jax import lax
from jax.numpy.fft import fft, fft2, fftshift, ifft, ifft2, ifftshift, irfft, rfft
from spectral import simplified, simplified_per_device
from support import exchange, noise

from hlotool.ir.graph import Kind

FOLD = "fold into copies"


def fft_of(result):
    (node,) = result.nodes(Kind.FFT)
    return node


def without_views(node):
    return without_views(node.operands[0]) if node.is_view else node


@pytest.mark.parametrize("shape", [(7, 9), (6, 10)])
def test_shifts_cancel_across_a_kernel(shape):
    def program(x):
        kernel = jnp.cos(jnp.arange(shape[0]))[:, None] * jnp.arange(shape[1])
        return ifft2(ifftshift(kernel * fftshift(fft2(x))))

    result = simplified(program, noise(shape))
    assert result.fired("cancel shifts")
    assert all(node.type.size < shape[0] * shape[1] for node in result.nodes(Kind.ROLL))


def test_two_shifts_of_an_odd_axis_add_up():
    result = simplified(lambda x: fftshift(jnp.sin(fftshift(fft(x), 1) / 9), 1), noise((7, 9)))
    assert [node.index for node in result.nodes(Kind.ROLL)] == [1]


def test_shifts_of_different_axes_stay():
    result = simplified(lambda x: ifftshift(fftshift(fft(x), 0).T * 2, 0), noise((9, 9)))
    assert not result.fired("cancel shifts")


def test_shifts_cancel_beside_exchanges():
    def program(x, kernel):
        return exchange(ifftshift(fftshift(x, 1) * kernel[0, :, 0, None], 1), "z", 2, 0)

    assert simplified_per_device(program, (4, 7, 9), (1, 7, 1)).fired("cancel shifts")


@pytest.mark.parametrize("transform", [fft2, ifft2])
def test_a_shift_before_becomes_signs_in_the_kernel_after(transform):
    result = simplified(lambda x, k: transform(ifftshift(x)) * k, noise((3, 6, 10)), noise((6, 10), seed=1))
    assert result.fired(FOLD)
    assert without_views(fft_of(result).operands[0]).kind is Kind.PARAMETER
    assert result.count(Kind.ROLL) == 1  # of the batch


def test_a_shift_and_a_scale_after_join_the_kernel_before():
    result = simplified(lambda x, k: fftshift(fft2(x * k, norm="ortho")), noise((6, 10)), noise((6, 10), seed=1))
    assert result.after.results == (fft_of(result),)
    assert not result.count(Kind.ROLL)


@pytest.mark.parametrize(
    ("program", "dtype"),
    [
        (lambda x: rfft(jnp.sin(x), norm="ortho"), "float32"),
        (lambda x: jnp.sin(irfft(x / 3)), "complex64"),
        (lambda x: fft(x * x) * x[0, 0], "complex64"),
    ],
)
def test_scales_cross_any_kind_of_transform(program, dtype):
    assert simplified(program, noise((7, 10), dtype)).fired(FOLD)


def test_a_shift_joins_the_unpacking_of_an_exchange():
    result = simplified_per_device(lambda x: fftshift(fft(exchange(x, "z", 0, 1)), 1), (9, 10))
    assert result.fired(FOLD)
    assert not result.count(Kind.ROLL)


@pytest.mark.parametrize(
    ("program", "dtype"),
    [
        pytest.param(lambda x: fftshift(fft(jnp.sin(x[:, :9])), 1), "complex64", id="an odd length"),
        pytest.param(lambda x: jnp.roll(fft(jnp.sin(x)), 3, 1), "complex64", id="not by half"),
        pytest.param(lambda x: fftshift(rfft(jnp.sin(x)), 1), "float32", id="half a spectrum"),
        pytest.param(lambda x: rfft(jnp.sin(x)) * 1j, "float32", id="an imaginary factor"),
        pytest.param(lambda x: fftshift(fft(x), 1), "complex64", id="no kernel to join"),
        pytest.param(lambda x: lax.optimization_barrier(fft(jnp.sin(x))) / 3, "complex64", id="a barrier"),
    ],
)
def test_near_misses_stay_on_their_side(program, dtype):
    assert not simplified(program, noise((7, 10), dtype)).fired(FOLD)


@pytest.mark.parametrize(
    ("program", "size"),
    [
        pytest.param(lambda x: jnp.abs(fft(x * 1e-30)), 3e37, id="a tiny factor first"),
        pytest.param(lambda x: jnp.abs(fft(x / jnp.abs(x).max())), 3e37, id="normalised first"),
        pytest.param(lambda x: fft(fft(x) * 1e-30, axis=0), 1e36, id="a tiny factor between"),
        pytest.param(lambda x: fft(fft(x) / jnp.abs(x).max(), axis=0), 1e36, id="normalised between"),
        pytest.param(lambda x: fft(x * x) * 1e-30, 7e-5, id="a tiny factor last"),
        pytest.param(lambda x: fft(x * 1e-30) * 1e-11, 1e30, id="two on either side"),
        pytest.param(lambda x: fft(fft(x) * 1e-11, axis=0) * 1e-30, 1e30, id="one between and one after"),
        pytest.param(lambda x: ifft(fft(x * 1e-25)) * 1e-25, 1e30, id="two that meet"),
    ],
)
def test_a_factor_that_keeps_values_in_range_still_does(program, size):
    simplified(program, size * (1 + noise((35, 30)) / 100))  # asserts finite and equal results
