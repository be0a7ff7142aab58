import jax.numpy as jnp
import pytest
from jax import lax
from jax.numpy.fft import fft, fftn, ifft, ifftn, irfft, irfftn, rfft, rfftn
from spectral import pencil_fft, pencil_ifft, pinned, simplified, simplified_per_device, transforms
from support import check, exchange, noise

from hlotool.ir.graph import Kind

SHAPE = (6, 5, 9)


@pytest.mark.parametrize(
    ("program", "dtype"),
    [
        pytest.param(lambda x: ifftn(fftn(x)), "complex64", id="whole"),
        pytest.param(lambda x: fft(ifft(x, axis=0, norm="ortho") * (2 + 1j), axis=0), "complex64", id="scaled"),
        pytest.param(lambda x: ifft(fft(x).transpose(2, 0, 1).reshape(9, 30)[:, ::-1], axis=0), "complex64", id="seen"),
        pytest.param(lambda x: irfftn(rfftn(x, norm="ortho") / 3, SHAPE), "float32", id="real"),
        pytest.param(lambda x: irfft(jnp.roll(rfft(x, axis=0), 2, 1), axis=0), "float32", id="real and rolled"),
    ],
)
def test_a_transform_and_its_inverse_cancel(program, dtype):
    result = simplified(program, noise(SHAPE, dtype))
    assert result.fired("cancel FFTs")
    assert not transforms(result)


def test_only_the_undone_axes_cancel():
    assert transforms(simplified(lambda x: ifftn(fftn(x), axes=(2, 0)), noise(SHAPE))) == [("FFT", 5)]


def test_a_spectrum_that_is_also_read_is_still_computed():
    assert transforms(simplified(lambda x: (y := fft(x), ifft(y)), noise(SHAPE))) == [("FFT", 9)]


@pytest.mark.parametrize(
    ("program", "dtype"),
    [
        pytest.param(lambda x: rfft(irfft(x)), "complex64", id="rfft of irfft"),
        pytest.param(lambda x: rfft(irfft(x, 17)), "complex64", id="rfft of an odd irfft"),
        pytest.param(lambda x: irfft(rfft(x)), "float32", id="nine there and eight back"),
        pytest.param(lambda x: irfft(rfft(x) * 1j, 9), "float32", id="an imaginary factor"),
        pytest.param(lambda x: irfft(fft(rfft(x), axis=0), 9), "float32", id="a complex transform between"),
        pytest.param(lambda x: ifft(fft(x)[..., ::-1]), "complex64", id="reversed"),
        pytest.param(lambda x: ifft(fft(x) + 1), "complex64", id="shifted"),
        pytest.param(lambda x: ifft(fft(x).reshape(6, 9, 5), axis=1), "complex64", id="another axis of that length"),
        pytest.param(lambda x: ifft(lax.optimization_barrier(fft(x))), "complex64", id="a barrier"),
    ],
)
def test_near_misses_stay(program, dtype):
    result = simplified(program, noise(SHAPE, dtype))
    assert not result.fired("cancel FFTs")
    assert len(transforms(result)) == 2


def test_a_distributed_round_trip_leaves_nothing():
    result = simplified_per_device(lambda x: pencil_ifft(pencil_fft(x) / 2), (5, 3, 14))
    assert not result.after.has(Kind.FFT, Kind.EXCHANGE)


def test_they_cancel_across_an_exchange_of_other_axes():
    def program(x):
        return ifft(exchange(fft(x, axis=1) * (1 + lax.axis_index("z")), "z", 2, 0), axis=1)

    result = simplified_per_device(program, SHAPE)
    assert not transforms(result)
    assert result.count(Kind.EXCHANGE) == 1


def test_an_exchange_of_the_transformed_axis_stops_it():
    assert len(transforms(simplified_per_device(lambda x: ifft(exchange(fft(x), "z", 2, 2)), SHAPE))) == 2


def test_the_rewrite_can_be_switched_off():
    result = check(lambda x: ifft(fft(x)), noise(SHAPE), using=pinned({"cancel-ffts": "none"}))
    assert transforms(result) == [("FFT", 9), ("IFFT", 9)]
