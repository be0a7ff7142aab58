import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.numpy.fft import fft, fft2, ifft2, irfft2, rfft2
from spectral import (
    sent_before,
    simplified,
    simplified_per_device,
    slab_fft,
    slab_ifft,
    transformed_elements,
    transforms,
)
from support import noise

from hlotool.ir.graph import Kind

SHAPE = (3, 14, 18)


def by_pad(x, weights):
    modes = jnp.einsum("bxy,bo->oxy", rfft2(x)[:, :4, :3], weights)
    return irfft2(jnp.pad(modes, ((0, 0), (0, 10), (0, 7))))


def by_lengths(x, weights):
    return irfft2(jnp.einsum("bxy,bo->oxy", rfft2(x)[:, :4, :3], weights), SHAPE[1:])


def by_corners(x, weights):
    spectrum, kept = rfft2(x), jnp.zeros((5, 14, 10), "complex64")
    for rows in (slice(4), slice(-4, None)):
        kept = kept.at[:, rows, :3].set(jnp.einsum("bxy,bo->oxy", spectrum[:, rows, :3], weights))
    return irfft2(kept)


@pytest.mark.parametrize("layer", [by_pad, by_lengths, by_corners])
def test_a_fourier_layer_transforms_only_the_kept_columns(layer):
    result = simplified(layer, noise(SHAPE, "float32"), noise((3, 5)))
    assert transforms(result) == [("RFFT", 18), ("FFT", 14), ("IFFT", 14), ("IRFFT", 18)]
    assert [node.type.size for node in result.nodes(Kind.FFT)[1:3]] == [3 * 14 * 3, 5 * 14 * 3]


def test_part_of_a_real_arrays_spectrum_takes_a_real_fft():
    result = simplified(lambda x: fft(x)[..., 5:16], noise(SHAPE, "float32"))
    assert transforms(result) == [("RFFT", 18)]


def test_a_real_array_padded_for_a_convolution():
    result = simplified(lambda x: fft2(jnp.pad(x, ((0, 0), (0, 13), (0, 17)))), noise(SHAPE, "float32"))
    assert result.fired("prune") == ["14 of 27 rows of this FFT are not zero"]


def low(fftfreq, length):
    return abs(fftfreq(length) * length) < length / 3 - 0.5


DEALIASING = {
    "a mask from jnp": lambda s: s * (low(jnp.fft.fftfreq, s.shape[-2])[:, None] & low(jnp.fft.fftfreq, s.shape[-1])),
    "a mask from NumPy": lambda s: s * np.outer(low(np.fft.fftfreq, s.shape[-2]), low(np.fft.fftfreq, s.shape[-1])),
    "where": lambda s: jnp.where(low(jnp.fft.fftfreq, s.shape[-1]), s, 0),
    "set": lambda s: s.at[..., 6:13].set(0).at[..., 5:10, :].set(0),
    "concatenate": lambda s: jnp.concatenate([s[..., :6], jnp.zeros_like(s[..., 6:13]), s[..., 13:]], -1),
}


@pytest.mark.parametrize("spelling", DEALIASING)
def test_the_two_thirds_rule(spelling):
    result = simplified(lambda x: ifft2(DEALIASING[spelling](fft2(x * x))), noise(SHAPE))
    assert "11 of 18 rows of this FFT are read" in result.fired("prune")
    assert transformed_elements(result.after) < 0.9 * transformed_elements(result.before)


def test_rows_that_a_real_mask_clears_in_a_complex_array():
    result = simplified(lambda x: ifft2(x * (jnp.arange(12) < 5)), noise((7, 12)))
    assert result.fired("prune") == ["5 of 12 rows of this FFT are not zero"]


@pytest.mark.parametrize("spelling", ["a mask from jnp", "set"])
def test_the_two_thirds_rule_shrinks_exchanges(spelling):
    def program(x, kernel):
        return slab_ifft(DEALIASING[spelling](slab_fft(x) * kernel))

    result = simplified_per_device(program, (2, 33, 18), (6, 11, 18))
    assert result.sent * 18 <= sent_before(result) * 11


@pytest.mark.parametrize("length", [12, 15, 21, 33, 54])
def test_a_frequency_on_the_masks_edge_is_kept_for_xla_to_decide(length):
    def program(x):
        k = jnp.abs(jnp.fft.fftfreq(length) * length)
        return fft2(x) * (k < length // 3), fft2(x + 1) * (k <= length // 3)

    kept = 2 * (length // 3) + 1
    assert set(simplified(program, noise((5, length))).fired("prune")) <= {
        f"{kept} of {length} rows of this FFT are read"
    }


@pytest.mark.parametrize("function", [lambda s: 1 / s, jnp.log, lambda s: s / jnp.abs(s)])
def test_a_factor_of_zero_does_not_hide_what_would_become_infinite(function):
    result = simplified(lambda x: function(fft2(x)) * low(jnp.fft.fftfreq, 18), noise(SHAPE))
    assert not result.fired("prune")


def test_where_hides_anything():
    result = simplified(lambda x: jnp.where(low(jnp.fft.fftfreq, 18), 1 / fft2(x), 0), noise(SHAPE))
    assert result.fired("prune")


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda x: fft2(x)[..., :16], id="most is read"),
        pytest.param(lambda x: fft2(x)[..., ::3], id="many ranges"),
        pytest.param(lambda x: ((y := fft2(x))[..., :3], y.sum()), id="another reader"),
        pytest.param(lambda x: ifft2(jnp.pad(x, ((0, 0), (0, 14), (0, 18)), constant_values=1)), id="padded with 1"),
        pytest.param(lambda x: ifft2(jnp.pad(x, ((0, 0), (0, 14), (0, 18))) + 1), id="zeros overwritten"),
        pytest.param(lambda x: ifft2(x.at[:, 2:12, 3:15].set(0)), id="a hole, not a slab"),
        pytest.param(lambda x: fft2(x) * (x[0, 0].real > 0), id="a mask from an argument"),
        pytest.param(lambda x: ifft2(jnp.where(low(np.fft.fftfreq, 18), x, 1)), id="masked with 1"),
        pytest.param(lambda x: lax.optimization_barrier(fft2(x))[..., :3], id="a barrier"),
    ],
)
def test_near_misses_transform_everything(program):
    assert not simplified(program, noise(SHAPE)).fired("prune")


def test_a_window_that_differs_by_device_is_not_pruned():
    def program(x):
        return slab_ifft(lax.dynamic_update_slice_in_dim(jnp.zeros((6, 5, 18), x.dtype), x, 4 * lax.axis_index("z"), 2))

    result = simplified_per_device(program, (6, 5, 4))
    assert not result.fired("prune")


@pytest.mark.parametrize("with_gradient", [False, True])
def test_a_crop_is_seen_through_fftshift_and_its_gradient(with_gradient):
    def cropped(x):
        return jnp.fft.fftshift(jnp.fft.fft2(x))[7:13, 12:18]

    def gradient(x):
        return jax.vjp(cropped, x)[1](x[:6, :6])[0]

    rewritten = simplified_per_device(gradient if with_gradient else cropped, (20, 30))
    assert rewritten.fired("prune") and min(node.type.size for node in rewritten.nodes(Kind.FFT)) <= 6 * 30
