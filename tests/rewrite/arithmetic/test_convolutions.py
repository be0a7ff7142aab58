import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import check_per_device, respelling

from hlotool.ir import Kind

NAME = "convolution as product"
IMAGES = (2, 6, 5, 7)


def convolved(x, w, strides=(1, 1), padding="VALID", **options):
    return jnp.fft.fft(lax.conv_general_dilated(x, w, strides, padding, **options)).real


def multiplied(body, weights, images=IMAGES):
    return check_per_device(body, images, weights, dtype="float32", using=respelling(NAME))


def test_a_convolution_of_one_pixel_and_its_gradients_are_products():
    rewritten = multiplied(jax.grad(lambda x, w: (convolved(x, w) ** 2).sum(), (0, 1)), (3, 6, 1, 1))
    assert len(rewritten.fired(NAME)) == rewritten.count(Kind.DOT) == 3


def test_axes_in_any_order_and_each_operands_precision():
    options = {"dimension_numbers": ("WNHC", "HOIW", "CHNW"), "precision": ("highest", "default")}
    (product,) = multiplied(lambda x, w: convolved(x, w, **options), (5, 3, 7, 2)).nodes(Kind.DOT)
    assert "HIGHEST" in str(dict(product.attributes)["precision_config"][1])  # the images come second


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ((3, 6, 2, 1), {}),
        ((3, 6, 1, 1), {"strides": (2, 1)}),
        ((3, 6, 1, 1), {"padding": ((0, 0), (-1, 1))}),
        ((3, 6, 1, 1), {"lhs_dilation": (2, 1), "padding": ((0, 0), (0, 0))}),
        ((4, 3, 1, 1), {"feature_group_count": 2}),
    ],
)
def test_near_misses(weights, options):
    assert not multiplied(lambda x, w: convolved(x, w, **options), weights).fired(NAME)
