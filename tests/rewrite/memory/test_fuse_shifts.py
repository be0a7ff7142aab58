import jax.numpy as jnp
import pytest
from jax import lax
from support import TINY_CACHE, alone, check, check_per_device, noise, optimized, plan_with

from hlotool.rewrite.memory.fuse_shifts import gather_shifts
from hlotool.settings import Settings

NAME = "fuse shifts"

SHAPE = (7, 10, 9)


gathered = alone(gather_shifts, cache_bytes=TINY_CACHE)


def reflected(x, axis):
    return jnp.concatenate(
        [lax.slice_in_dim(x, 0, 1, axis=axis), jnp.flip(lax.slice_in_dim(x, 2, None, 2, axis), axis)], axis
    )


@pytest.mark.parametrize("dtype", ["complex64", "int8"])
@pytest.mark.parametrize(
    ("program", "gathers"),
    [
        (jnp.fft.fftshift, 3),
        (lambda x: jnp.roll(x, (2, -4), (2, 0)), 2),
        (lambda x: reflected(jnp.roll(reflected(x, 1), 3, 0), 2), 3),
    ],
)
def test_each_axis_becomes_a_gather(program, gathers, dtype):
    result = check_per_device(program, (17, 20, 19), dtype=dtype, using=gathered, tolerance=0)
    assert len(result.fired(NAME)) == 1
    assert sum(node.name == "stablehlo.gather" for node in result.after.walk()) == gathers


@pytest.mark.parametrize(
    ("program", "shape"),
    [
        pytest.param(lambda x: jnp.roll(x, 2, 1), SHAPE, id="one axis"),
        pytest.param(jnp.fft.fftshift, (3, 4, 5), id="in the cache"),
        pytest.param(lambda x: (half := jnp.roll(x, 2, 1), jnp.roll(half, 3, 0)), SHAPE, id="another reader"),
        pytest.param(lambda x: jnp.roll(lax.optimization_barrier(jnp.roll(x, 2, 1)), 3, 0), SHAPE, id="a fence"),
        pytest.param(lambda x: jnp.roll(jnp.concatenate([x[:2], -x[2:]]), 3, 1), SHAPE, id="two arrays"),
        pytest.param(lambda x: jnp.roll(jnp.concatenate([x[:2, ::-1], x[2:]]), 3, 1), SHAPE, id="another axis"),
    ],
)
def test_near_misses(program, shape):
    assert not check_per_device(program, shape, using=gathered, tolerance=0).fired(NAME)


def real_filter(x, kernel):
    return jnp.fft.ifftn(jnp.fft.fftn(x) * kernel).real


def test_the_reflection_of_a_kernel():
    x, kernel = noise(SHAPE, "float32"), noise(SHAPE, "float32", 1)
    assert check(real_filter, x, kernel, using=plan_with(simplify=True, cache_bytes=TINY_CACHE)).fired(NAME)


def test_xla_makes_one_kernel_of_them(small_cache):
    outcome = optimized(
        lambda x: jnp.fft.fftshift(jnp.fft.fftn(x)), noise((25, 27, 45)), options=Settings(kernels=False)
    )
    assert outcome.chosen.log.has(NAME)
    assert outcome.chosen.traffic.kernels == 2 < outcome.original.traffic.kernels
