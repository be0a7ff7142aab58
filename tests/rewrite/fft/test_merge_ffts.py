import jax.numpy as jnp
import pytest
from jax import lax
from jax.numpy.fft import fft, fft2, fftn, ifft, irfft, rfft
from spectral import pinned, simplified, simplified_per_device, transforms
from support import check, exchange, noise

SHAPE = (6, 5, 9)


def by_axis(transform, axes, **options):
    def program(x):
        for axis in axes:
            x = transform(x, axis=axis, **options)
        return x

    return program


@pytest.mark.parametrize(
    ("transform", "axes", "norm"), [(fft, (0, 1, 2), None), (ifft, (1, 2, 0), "ortho"), (fft, (2, 0, 1), "forward")]
)
def test_transforms_of_separate_axes_become_one(transform, axes, norm):
    result = simplified(by_axis(transform, axes, norm=norm), noise(SHAPE))
    assert result.fired("merge FFTs")
    assert transforms(result) == [(transform.__name__.upper(), 5, 6, 9)]


def test_transforms_that_another_rewrite_brings_together():
    def program(x):
        return jnp.fft.fft(exchange(exchange(jnp.fft.fft(x), "z", 2, 0), "z", 0, 2), axis=1)

    assert transforms(simplified_per_device(program, (4, 10, 21))) == [("FFT", 10, 21)]


def test_one_op_takes_three_axes_at_most():
    result = simplified(by_axis(fft, (3, 2, 1, 0)), noise((7, *SHAPE)))
    assert transforms(result) == [("FFT", 5, 6, 9), ("FFT", 7)]


@pytest.mark.parametrize("length", [9, 10])
def test_a_real_transform_takes_in_the_complex_ones_after_it(length):
    result = simplified(lambda x: fft(fft(rfft(x), axis=0) * 2j, axis=1), noise((6, 5, length), "float32"))
    assert transforms(result) == [("RFFT", 5, 6, length)]


def test_they_merge_on_each_device():
    result = simplified_per_device(lambda x: exchange(by_axis(ifft, (0, 2, 1))(x), "z", 2, 1), SHAPE)
    assert transforms(result) == [("IFFT", 5, 6, 9)]


def test_they_merge_in_double_precision(x64):
    result = simplified(by_axis(ifft, (0, 1, 2), norm="ortho"), noise(SHAPE, "complex128"), tolerance=1e-13)
    assert transforms(result) == [("IFFT", 5, 6, 9)]


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda x: fft(fft(x)), id="one axis twice"),
        pytest.param(lambda x: ifft(fft(x), axis=1), id="opposite directions"),
        pytest.param(lambda x: fft(fft(x) * jnp.arange(5.0)[:, None], axis=1), id="a vector between"),
        pytest.param(lambda x: (y := fft(x), fft(y, axis=1)), id="the first is read"),
        pytest.param(lambda x: fft(fft(x).reshape(6, 15, 3), axis=1), id="a reshape mixes the axes"),
        pytest.param(lambda x: fft(lax.optimization_barrier(fft(x)), axis=1), id="a barrier between"),
        pytest.param(lambda x: irfft(ifft(x, axis=1)), id="a spectrum that may not be symmetric"),
    ],
)
def test_near_misses_stay_apart(program):
    result = simplified(program, noise(SHAPE))
    assert not result.fired("merge FFTs")
    assert [len(transform) for transform in transforms(result)] == [2, 2]


def test_an_unsymmetric_spectrum_never_joins_an_inverse_real_fft_of_several_axes():
    def program(x, spectrum):
        return jnp.fft.irfft2(jnp.fft.rfft2(x) ** 2) + irfft(ifft(spectrum, axis=0))

    result = simplified(program, noise((7, 10), "float32"), noise((7, 6), seed=1))
    assert ("IRFFT", 10) in transforms(result)


@pytest.mark.parametrize("shape", [(6, 1, 9), (1, 5, 1), (2, 3, 2)])
def test_axes_of_length_one_or_two(shape):
    def program(x):
        return jnp.fft.irfftn(jnp.sin(jnp.fft.rfftn(x) / 9), shape), by_axis(ifft, (0, 1, 2))(x)

    assert transforms(simplified(program, noise(shape, "float32")))


def test_a_transform_is_split_where_that_spares_a_copy():
    result = simplified(lambda x: fft2(x.transpose(1, 0, 2)).transpose(0, 2, 1).swapaxes(0, 1), noise(SHAPE))
    assert result.fired("split FFT")
    assert transforms(result) == [("FFT", 9), ("FFT", 6)]


def test_a_whole_transform_is_put_back_as_it_was():
    result = simplified(fftn, noise(SHAPE), tolerance=0)
    assert not result.log.fired
    assert transforms(result) == [("FFT", 5, 6, 9)]


@pytest.mark.parametrize(
    ("program", "tactic", "count"),
    [
        (by_axis(fft, (2, 1)), "none", 2),
        (fft2, "split", 2),
        (lambda x: fft(fft(x).transpose(1, 2, 0)).swapaxes(0, 1), "merge", 1),
    ],
)
def test_a_pin_overrules_the_default(program, tactic, count):
    default = simplified(program, noise(SHAPE))
    key = next(iter(default.log.sites))
    assert len(transforms(default)) != count
    assert len(transforms(check(program, noise(SHAPE), using=pinned({key: tactic})))) == count
