"""Flax, Equinox, Optax and Diffrax give the same results under hlotool.jit, with their FFTs really rewritten."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from jit_support import QUICKLY, assert_alike, rewrites  # noqa: F401
from support import noise

import hlotool

FIELDS = noise((4, 30, 20), "float32")
TARGETS = FIELDS / 10 + 1
OPTIMIZER = optax.adam(0.02, eps=1e-3)


def filtered(x, gains):
    """Real data through complex FFTs, one axis at a time."""
    spectrum = jnp.fft.fft(jnp.fft.fft(x, axis=-2), axis=-1) * gains
    return jnp.fft.ifft(jnp.fft.ifft(spectrum, axis=-2), axis=-1).real


def train(jit, predict, shapes):
    @jit(donate_argnums=(0, 1), **QUICKLY)
    def step(parameters, state, x, y):
        loss, gradient = jax.value_and_grad(lambda p: optax.l2_loss(predict(p, x), y).mean())(parameters)
        updates, state = OPTIMIZER.update(gradient, state, parameters)
        return optax.apply_updates(parameters, updates), state, loss

    parameters = jax.tree.map(lambda like: jax.device_put(noise(like.shape, like.dtype, seed=1) / 4), shapes)
    state, losses = jax.jit(OPTIMIZER.init, **QUICKLY)(parameters), []
    for _ in range(5):
        parameters, state, loss = step(parameters, state, FIELDS, TARGETS)
        losses.append(loss)
    assert float(losses[-1]) < 0.9 * float(losses[0])
    return parameters, state, losses


def assert_trains_alike(predict, shapes, rewrites):
    assert_alike(train(hlotool.jit, predict, shapes), train(jax.jit, predict, shapes))
    assert rewrites == [True]


def test_flax_linen(rewrites):
    class Operator(linen.Module):
        @linen.compact
        def __call__(self, x):
            gains = self.param("gains", linen.initializers.ones, x.shape[1:])
            return linen.Dense(20)(linen.gelu(filtered(x, gains)))

    assert_trains_alike(Operator().apply, jax.eval_shape(Operator().init, jax.random.key(0), FIELDS), rewrites)


def test_flax_nnx(rewrites):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it uses private names of JAX, and can lag behind

    class Operator(nnx.Module):
        def __init__(self, rngs):
            self.gains = nnx.Param(jnp.ones((30, 20), "float32"))
            self.mix = nnx.Linear(20, 20, rngs=rngs)

        def __call__(self, x):
            return self.mix(nnx.gelu(filtered(x, self.gains[...])))

    graph, shapes = nnx.split(nnx.eval_shape(lambda: Operator(nnx.Rngs(0))))
    assert_trains_alike(lambda parameters, x: nnx.merge(graph, parameters)(x), shapes, rewrites)


def test_equinox(rewrites):
    class Operator(eqx.Module):
        gains: jax.Array
        mix: eqx.nn.Linear

        def __init__(self, key):
            self.gains = jnp.ones((30, 20), "float32")
            self.mix = eqx.nn.Linear(20, 20, key=key)

        def __call__(self, x):
            return jax.vmap(self.mix)(jnp.tanh(filtered(x, self.gains)))

    assert_trains_alike(lambda model, x: jax.vmap(model)(x), jax.eval_shape(Operator, jax.random.key(0)), rewrites)


def test_diffrax(rewrites):
    laplacian = -np.add.outer(np.fft.fftfreq(30) ** 2, np.fft.fftfreq(20) ** 2).astype("float32")

    def solve(u, rates):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, u, rates: filtered(u, rates) + u - u**3),
            diffrax.Tsit5(),
            t0=0,
            t1=1,
            dt0=0.05,
            y0=u,
            args=rates,
            saveat=diffrax.SaveAt(ts=[0.5, 1.0]),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-5),
        )
        return solution.ys, solution.stats["num_steps"]

    assert_alike(*(jit(solve, **QUICKLY)(FIELDS[0], 3 * laplacian) for jit in (hlotool.jit, jax.jit)))
    assert rewrites == [True]
