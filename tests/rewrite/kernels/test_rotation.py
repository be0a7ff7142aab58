"""A loop's last kernel, joined with the next trip's first."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_support import both_ways, fused, on_both, transforms, with_kernels
from support import assert_close, check_per_device, exchange, noise

from hlotool.ir import Kind

NAME = "rotate loop"
X, H = noise((10, 12)), np.exp(1j * noise((10, 12), "float32"))


def step(x, h):
    return jnp.fft.ifft2(jnp.fft.fft2(x * h) * h) * h


def kernels_in_a_trip(rewritten):
    (loop,) = rewritten.nodes(Kind.WHILE)
    return sum(node.kind is Kind.KERNEL for node in loop.regions[1].nodes)


def test_a_step_in_two_dimensions_takes_two_kernels():
    rewritten = on_both(lambda x, h: lax.fori_loop(0, 5, lambda _, x: step(x, h), x), X, H)
    assert rewritten.fired(NAME) and kernels_in_a_trip(rewritten) == 2


def test_axis_orders_meet():
    rewritten = fused(lambda x, h: jnp.fft.fft2(jnp.fft.fft2(jnp.fft.fft2(x) * h) * h), X, H)
    assert [[length for _, length in each] for each in transforms(rewritten)] == [[12], [10, 10], [12, 12], [10]]


def with_outputs(x, h):
    return lax.scan(lambda x, t: (y := step(x, h) * t, (y, x[0], (y * y).sum())), x, jnp.linspace(0.5, 1.5, 4))


def backwards(x, h):
    return lax.scan(lambda x, t: (step(x, h) + t, x * t), x, jnp.stack([x, h, x * h]), reverse=True)


def with_counter(x, h):
    return lax.fori_loop(2, 7, lambda i, x: step(x + i, h) * (1 / i) + i, x)


def swapping(x, h):
    return lax.fori_loop(0, 4, lambda _, c: (step(c[0], h) - c[1], c[0], c[3], c[2]), (x, h, x * 2, h * 3))


def repeated(x, h):
    return lax.fori_loop(0, 4, lambda _, c: (y := step(c[0], c[2]) + c[1], y, c[2]), (x, x, h))


def normalized(x, h):
    def trip(_, carry):
        y = step(carry[0], h) * x
        return y / (norm := jnp.sqrt((y.real**2 + y.imag**2).sum())), carry[1] + norm

    return lax.fori_loop(0, 4, trip, (x, np.float32(0)))


def nested(x, h):
    return lax.fori_loop(0, 3, lambda i, x: step(lax.fori_loop(0, 3, lambda j, x: step(x, h) + i * j, x), h), x)


def with_branch(x, h):
    def trip(i, carry):
        y = step(carry[0], h)
        return y, lax.cond(i % 2 == 0, lambda: carry[1] + y, lambda: carry[1] * jnp.sort(h.real)), jnp.argmax(y.real)

    return lax.fori_loop(0, 4, trip, (x, x, np.int32(0)))


def differentiated(x, h):
    return jax.grad(lambda x, h: (lax.fori_loop(0, 4, lambda _, x: step(x, h), x).real ** 2).sum(), (0, 1))(x, h)


@pytest.mark.parametrize(
    "loop", [with_outputs, backwards, with_counter, swapping, repeated, normalized, nested, with_branch, differentiated]
)
def test_a_rotated_loop_gives_every_result(loop):
    assert fused(loop, X, H).fired(NAME)


def test_factors_that_meet_across_trips_stay_finite():
    def loop(x, a, b):
        def trip(_, x):
            return jnp.fft.ifft2(jnp.fft.fft2(x / b) * H * 1e25) * 1e25 / a

        def exponents(_, x):
            return jnp.log(jnp.fft.ifft2(jnp.fft.fft2(jnp.exp(x)) * 0.9).real)

        return lax.fori_loop(0, 4, trip, x), lax.fori_loop(0, 4, exponents, x.real / 4)

    large = np.full(X.shape, 1e25, "float32")
    _, ours, theirs = both_ways(loop, X, large, large)
    assert_close(ours(X, large, large), theirs(X, large, large), 1e-4)


@pytest.mark.parametrize(
    "loop",
    [
        lambda x, h, n: lax.fori_loop(0, 2, lambda _, x: step(x, h), x),
        lambda x, h, n: lax.fori_loop(0, n, lambda _, x: step(x, h), x),
        lambda x, h, n: lax.while_loop(lambda x: jnp.abs(x).max() < 50, lambda x: step(x, h) * 2, x),
        lambda x, h, n: lax.fori_loop(0, 5, lambda _, x: lax.optimization_barrier(step(x, h)), x),
    ],
    ids=["short", "perhaps-empty", "tested", "fenced"],
)
def test_other_loops_stay_as_they_are(loop):
    assert not fused(loop, X, H, np.int32(0)).fired(NAME)


def test_a_loop_with_exchanges_is_rotated():
    def body(x, h):
        def trip(_, x):
            spectrum = jnp.fft.fft(exchange(jnp.fft.fft(x * h), "z", 1, 0), axis=0)
            return jnp.fft.ifft(exchange(jnp.fft.ifft(spectrum * 0.9, axis=0), "z", 0, 1))

        return lax.fori_loop(0, 4, trip, x)

    rewritten = check_per_device(body, (10, 12), (10, 12), using=with_kernels())
    assert rewritten.fired(NAME) and kernels_in_a_trip(rewritten) == 2
