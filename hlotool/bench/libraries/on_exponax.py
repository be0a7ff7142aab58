"""Exponential time differencing with exponax."""

import exponax
import jax
import jax.numpy as jnp

from hlotool.bench.libraries.fields import smoothed
from hlotool.bench.libraries.workload import Problem


def flame_front(noise: jax.Array) -> Problem:
    """Every state of a 2-D Kuramoto-Sivashinsky run."""
    edge = noise.shape[-1]
    stepper = exponax.stepper.KuramotoSivashinsky(2, domain_extent=edge / 4, num_points=edge, dt=0.1)
    return exponax.rollout(stepper, 16), (smoothed(noise, edge / 32, 2),)


def assimilation(noise: jax.Array) -> Problem:
    """The gradient of a misfit to coarse observations of Kolmogorov flow, in its first vorticity."""
    stepper = exponax.stepper.KolmogorovFlowVorticity(2, 2 * jnp.pi, noise.shape[-1], dt=0.005, order=4)

    def misfit(vorticity: jax.Array, observed: jax.Array) -> jax.Array:
        return jnp.mean((exponax.repeat(stepper, 5)(vorticity)[:, ::4, ::4] - observed) ** 2)

    guess, truth = 5 * smoothed(noise, 6, 2)
    return jax.value_and_grad(misfit), (guess, truth[:, ::4, ::4])
