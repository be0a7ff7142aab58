"""Where `jax.jit` is finite, so are the rewrites: masks over infinities and NaN, and XLA's other folds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import with_kernels
from support import assert_close, check, check_per_device, exchange, noise, respelling

import hlotool
from hlotool.ir import Kind, names

fft = jnp.fft
SHAPE = (24, 20)
X = noise(SHAPE, "float32")
GOOD = noise(SHAPE, "float32", 1) < 1
GOOD[3], GOOD[:, 5] = False, False
K2 = np.where(GOOD, 1 + X * X, 0)
SPOILED = np.where(GOOD, X, np.where(X > 0, np.nan, np.inf)).astype("float32")
PLANS = {"kernels": with_kernels(), "respelled": respelling(), "both": respelling(smallest_kernel_bytes=1)}


def cleaned(x):
    return np.where(GOOD, x, 0)


def stepped(x, k2):
    mask = (k2 != 0).astype(x.dtype)
    return lax.fori_loop(0, 3, lambda _, x: fft.ifft2(fft.fft2(x) * (mask * (1 / k2))).real, x)


def poisson(x, k2):
    return fft.ifft2(fft.fft2(x) * ((k2 != 0) * (1 / k2))).real


def solved(x):
    return np.fft.ifft2(np.fft.fft2(x) * cleaned(1 / (1 + X * X))).real


# Each with its arguments and its right value.
MASKED = {
    "before": (lambda x, m: fft.rfft2(x * m), (SPOILED, GOOD), np.fft.rfft2(cleaned(X))),
    "between": (poisson, (X, K2), solved(X)),
    "after": (lambda x, k2: fft.fft2(x) / k2 * (k2 > 0), (X, K2), cleaned(np.fft.fft2(X) / (1 + X * X))),
    "as a dividend": (
        lambda x, k2: fft.fft(x * ((k2 > 0) / jnp.sqrt(k2))),
        (X, K2),
        np.fft.fft(cleaned(X / np.hypot(1, X))),
    ),
    "complex": (
        lambda x, m: fft.fft(m.astype(x.dtype) * x),
        (SPOILED.astype("complex64"), GOOD),
        np.fft.fft(cleaned(X)),
    ),
    "converted twice": (
        lambda x, m: fft.fft(x * m.astype("int32").astype("float32")),
        (SPOILED, GOOD),
        np.fft.fft(cleaned(X)),
    ),
    "transposed": (lambda x, m: fft.fft(x * m.astype("float32").T), (SPOILED, GOOD.T), np.fft.fft(cleaned(X))),
    "sliced": (lambda x, m: fft.fft(x[2:] * m.astype("float32")[2:]), (SPOILED, GOOD), np.fft.fft(cleaned(X)[2:])),
    "broadcast": (
        lambda x, m: fft.fft(x * m),
        (np.where(GOOD[0], X, np.inf).astype("float32"), GOOD[0]),
        np.fft.fft(X * GOOD[0]),
    ),
    "in a loop": (stepped, (X, K2), solved(solved(solved(X)))),
    "in a gradient": (jax.grad(lambda x, k2: (poisson(x, k2) * X).sum()), (X, K2), solved(X)),
    "in an inner product": (
        lambda x, m: fft.fft(jnp.einsum("ij,ij->i", x, m)),
        (SPOILED, GOOD),
        np.fft.fft(cleaned(X).sum(1)),
    ),
}


@pytest.mark.parametrize("name", MASKED)
def test_a_mask_hides_what_is_not_finite(name):
    function, args, wanted = MASKED[name]
    assert_close(hlotool.jit(function, kernels=True)(*args), wanted)


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("name", ["before", "between", "after", "complex", "in a gradient"])
def test_forced_rewrites_are_finite_as_jax_jit_is(name, plan):
    function, args, _ = MASKED[name]
    result = check(function, *args, using=PLANS[plan])
    assert result.count(Kind.KERNEL) or plan == "respelled"


def test_a_mask_stays_a_mask_across_exchanges_on_several_devices():
    def body(x):
        level = (lax.broadcasted_iota("int32", x.shape, 1) % 3).astype("float32")
        return fft.ifft(exchange(exchange(fft.fft(x) * ((level != 0) * (1 / level)), "z", 0, 1), "z", 1, 0))

    assert check_per_device(body, (12, 20), using=PLANS["both"]).log.fired


def test_a_number_that_was_no_boolean_is_no_mask():
    function, weights = lambda x, w: fft.fft(x * w), GOOD.astype("float32")
    assert not any(node.name == names.MASK for node in check(function, X, weights, using=respelling()).after.walk())
    assert np.isnan(hlotool.jit(function, kernels=True)(SPOILED, weights)).all()


@pytest.mark.parametrize(
    "joined",
    [
        lambda m, w: jnp.concatenate([m[:, :9], w[:, 9:]], 1),
        lambda m, w: jnp.pad(m[:, 4:], [(0, 0), (4, 0)], constant_values=0.5),
    ],
    ids=["concatenated", "padded"],
)
def test_a_mask_beside_other_numbers_is_no_mask(joined):
    def function(x, m, w):
        return jnp.einsum("ij,ij->i", fft.fft(x).real, joined(m.astype("float32"), w))

    assert check(function, X, GOOD, X * 3, using=with_kernels()).count(Kind.KERNEL)


def test_a_value_that_the_mask_keeps_still_shows():
    spoiled = np.where(np.arange(24)[:, None] == 7, np.nan, X).astype("float32")
    result = hlotool.jit(lambda x, m: fft.fft(x * m), kernels=True)(spoiled, GOOD)
    assert np.flatnonzero(~np.isfinite(result).all(1)).tolist() == [7]


def test_a_broadcast_mask_keeps_the_sign_of_a_zero_where_that_matters():
    def function(x, m):
        return jnp.arctan2(x * m, -jnp.ones_like(x)) + fft.fft(x).real

    check(function, X, GOOD[0], using=with_kernels())


def test_verify_accepts_being_finite_where_jax_jit_is_not():
    function, args, wanted = MASKED["broadcast"]
    assert not np.isfinite(jax.jit(function)(*args)).all()
    assert_close(hlotool.jit(function, kernels=True, verify=True)(*args), wanted)


HUGE, LARGE = np.float32(1e30) * (2 + np.tanh(X)), np.float32(1e20) * (2 + np.tanh(X))
FOLDED = {
    "two constant factors": (lambda x: x * 1e20 * 1e-30, HUGE),
    "a constant factor and divisor": (lambda x: x * 1e20 / 1e30, HUGE),
    "two tables": (lambda x: x * LARGE * (1 / HUGE), HUGE),
    "two constant terms": (lambda x: (x + 3e38 - 3e38) * 1e-8, HUGE * 1e8),
    "two divisors": (lambda x: x / (jnp.tanh(x) * 1e-20) / (x * 1e-10), HUGE),
    "a square on the diagonal": (lambda x: jnp.square(lax.complex(x, x)).real + 1, HUGE * 1e8),
}


@pytest.mark.parametrize("name", FOLDED)
def test_what_xla_folds_does_not_overflow_in_a_kernel(name):
    before, x = FOLDED[name]
    if not np.isfinite(jax.jit(before)(x)).all():
        pytest.skip("this XLA does not fold them")
    assert check(lambda x: fft.fft(before(x)), x, using=with_kernels()).count(Kind.KERNEL)


def test_terms_that_round_to_an_integer_do_so_wherever_xla_lets_them():
    assert check(lambda x: fft.fft(x + 12582912.0 - 12582912.0), X, using=with_kernels()).count(Kind.KERNEL)


@pytest.mark.parametrize("plan", PLANS)
def test_an_inverse_real_fft_ignores_the_imaginary_parts_of_its_edge_bins(plan):
    x = noise((70, 11))
    x.imag[:, [0, -1]] = np.nan
    check(lambda x: fft.irfft(x)[:, :3], x, using=PLANS[plan])
