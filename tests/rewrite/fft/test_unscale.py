import jax.numpy as jnp
import pytest
from jax import lax
from programs import pencils
from support import check, check_per_device, noise, plan_with

from hlotool.ir.graph import Kind

NAME = "unscaled inverse FFT"

PLAN = plan_with(scales_inverse_fft=True)


def directions(rewritten):
    return [node.transform.type for node in rewritten.nodes(Kind.FFT)]


CARRIED = {
    "pointwise op after": ("after", lambda x: jnp.fft.ifft(x) * x),
    "pointwise op before": ("before", lambda x: jnp.fft.ifft(x * x)),
    "three axes": ("after", lambda x: jnp.fft.ifftn(x) * x),
    "axis that is stored in parts": ("before", lambda x: jnp.fft.ifft(x.transpose(1, 2, 0).reshape(6, 35))),
    "lengths 1 and 2": ("before", lambda x: jnp.fft.ifft2(jnp.sin(x).reshape(105, 1, 2))),
}


@pytest.mark.parametrize("case", CARRIED)
def test_a_neighbouring_kernel_reverses_and_scales(case):
    side, program = CARRIED[case]
    rewritten = check(program, noise((5, 6, 7)), using=PLAN)
    assert rewritten.fired(NAME) == [f"it runs as a forward FFT, and the kernel {side} it reverses and scales the data"]
    assert directions(rewritten) == ["FFT"]


def test_double_precision_keeps_its_digits(x64):
    assert check(lambda x: jnp.fft.ifft(x * x), noise((5, 21), "complex128"), using=PLAN, tolerance=1e-14).fired(NAME)


def test_pencil_inverse_needs_no_inverse_transform():
    assert directions(check_per_device(pencils, (4, 5, 18), using=PLAN)) == ["FFT"] * 3


KEPT = {
    "no neighbour": jnp.fft.ifft,
    "result is also returned": lambda x: ((y := jnp.fft.ifft(x)), y * y),
    "operand is also returned": lambda x: ((y := x * x), jnp.fft.ifft(y)),
    "neighbour behind a barrier": lambda x: jnp.fft.ifft(lax.optimization_barrier(x * x)),
}


@pytest.mark.parametrize("case", KEPT)
def test_inverse_stays_where_a_kernel_would_be_added(case):
    rewritten = check(KEPT[case], noise((5, 6, 7)), using=PLAN)
    assert rewritten.declined(NAME)
    assert directions(rewritten) == ["IFFT"]


def test_inverse_real_transform_stays():
    assert directions(check(lambda x: jnp.fft.irfft(x * x), noise((5, 7)), using=PLAN)) == ["IRFFT"]
