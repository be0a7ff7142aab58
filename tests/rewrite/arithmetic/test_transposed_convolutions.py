import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_close, check, check_per_device, noise, optimized, respelling

from hlotool.ir import Kind
from hlotool.rewrite.arithmetic import transposed_convolutions
from hlotool.settings import Settings

NAME = "overlap-add"
IMAGES, WEIGHTS = (2, 40, 11, 13), (3, 40, 5, 4)


def spread(x, w, strides=(1, 1), padding=((4, 4), (3, 3)), lhs_dilation=(3, 4), **options):
    return lax.conv_general_dilated(x, w, strides, padding, lhs_dilation, **options)


def respelled(body, images=IMAGES, weights=WEIGHTS, dtype="float32", **options):
    return check_per_device(body, images, weights, dtype=dtype, using=respelling(NAME), **options)


def test_a_transposed_convolution_is_one_product_at_its_precision():
    rewritten = respelled(lambda x, w: spread(x, w, precision=("highest", "default")))
    assert not any(node.name == "stablehlo.convolution" for node in rewritten.after.walk())
    (product,) = rewritten.nodes(Kind.DOT)
    precisions = dict(zip(product.operands, dict(product.attributes)["precision_config"], strict=True))
    assert [2 * 11 * 13 in x.shape for x, precision in precisions.items() if "HIGHEST" in str(precision)] == [True]


def test_the_gradient_of_a_strided_convolution():
    loss = jax.grad(lambda x, w: (lax.conv(x, w, (3, 2), "SAME") ** 2).sum(), (0, 1))
    assert len(respelled(loss, (2, 3, 20, 13), (50, 3, 5, 3)).fired(NAME)) == 1


@pytest.mark.parametrize("seed", range(24))
def test_any_axes_padding_and_taps(seed, monkeypatch):
    """Among them windows shorter than the stride, and padding that crops or that no frame reaches."""
    monkeypatch.setattr(transposed_convolutions, "_LEAST_GAIN", 0)
    rng, rank = random.Random(seed), 1 + seed % 3
    places = "HWD"[:rank]
    hops = [rng.randint(2, 5), *(rng.randint(1, 3) for _ in places[1:])]
    sizes = {"N": 2, "C": 5} | {place: rng.randint(4, 9) for place in places}
    taps = {"I": 5, "O": rng.choice([1, 3])} | {p: rng.randint(1, 2 * hop) for p, hop in zip(places, hops, strict=True)}
    padding = [(rng.randint(-1, taps[place] + 2), rng.randint(0, taps[place] + 2)) for place in places]
    images, weights, result = ("".join(rng.sample(list(each), rank + 2)) for each in (sizes, taps, sizes))

    def convolved(x, w):
        return spread(x, w, (1,) * rank, padding, hops, dimension_numbers=(images, weights, result))

    x, w = noise([sizes[axis] for axis in images], "float32"), noise([taps[axis] for axis in weights], "float32", 1)
    assert check(convolved, x, w, using=respelling(NAME)).fired(NAME)


@pytest.mark.parametrize(
    ("dtype", "result", "summed_in"),
    [("bfloat16", None, "f32"), ("float16", None, "f32"), ("bfloat16", "float32", "f32"), ("complex64", None, None)],
)
def test_types(dtype, result, summed_in):
    def body(x, w):
        return spread(x, w, preferred_element_type=result).astype("complex64")

    tolerance = 1e-2 if summed_in and not result else 2e-5
    products = respelled(body, dtype=jnp.dtype(dtype), tolerance=tolerance).nodes(Kind.DOT)
    assert products and all(x.type.element == (summed_in or x.type.element) for x in products)


NEAR_MISSES = {
    "groups": ({"feature_group_count": 2}, {"weights": (4, 20, 5, 4)}),
    "a stride or a dilation": ({"strides": (2, 1)}, {}),
    "dilation of its own": ({"rhs_dilation": (1, 2)}, {}),
    "integers": ({}, {"dtype": "int32"}),
    "all padding": ({"padding": ((40, -50), (3, 3))}, {}),
    "overlap over": ({"padding": ((20, 20), (20, 20))}, {"weights": (3, 40, 13, 17)}),
    "of its work": ({}, {"images": (2, 2, 11, 13), "weights": (3, 2, 5, 4)}),
}


@pytest.mark.parametrize("reason", NEAR_MISSES)
def test_near_misses(reason):
    options, arrays = NEAR_MISSES[reason]
    x, w = (
        noise(arrays.get(key, shape), arrays.get("dtype", "float32"))
        for key, shape in (("images", IMAGES), ("weights", WEIGHTS))
    )
    rewritten = check(lambda x, w: spread(x, w, **options), x, w, using=respelling(NAME))
    assert not rewritten.fired(NAME) and reason in rewritten.declined(NAME)[0]


def synthesis(frames, basis):
    return lax.conv_transpose(frames, basis, (48,), "VALID")


def test_the_counts_choose_it_and_an_infinity_stays_in_its_frame():
    frames, basis = noise((3, 70, 90), "float32"), noise((100, 90, 1), "float32", 1)
    chosen = optimized(synthesis, frames, basis).chosen
    assert chosen.log.has(NAME) and " convolution(" not in chosen.text
    assert_close(chosen.executable(frames, basis), jax.jit(synthesis)(frames, basis))
    frames[1, 7, 0] = np.inf
    assert (~np.isfinite(chosen.executable(frames, basis))).sum() == 100
    assert not optimized(synthesis, frames, basis, options=Settings(exact=True)).chosen.log.has(NAME)
