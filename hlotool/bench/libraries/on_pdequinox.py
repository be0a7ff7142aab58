"""Training a neural operator with PDEquinox and Optax."""

from typing import Any

import equinox
import jax
import jax.numpy as jnp
import optax
import pdequinox

from hlotool.bench.libraries.workload import Problem


def training_step(noise: jax.Array) -> Problem:
    """One AdamW update of a Fourier neural operator that predicts the change in a two-component field."""
    network = pdequinox.arch.ClassicFNO(2, 2, 2, hidden_channels=20, num_modes=16, num_blocks=3, key=jax.random.key(7))
    weights, structure = equinox.partition(network, equinox.is_inexact_array)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3))

    def error(weights: Any, before: jax.Array, after: jax.Array) -> jax.Array:
        predicted = before + jax.vmap(equinox.combine(weights, structure))(before)
        return jnp.linalg.norm(predicted - after) / jnp.linalg.norm(after)

    def update(weights: Any, moments: Any, before: jax.Array, after: jax.Array) -> tuple[jax.Array, Any, Any]:
        loss, gradient = jax.value_and_grad(error)(weights, before, after)
        change, moments = optimizer.update(gradient, moments, weights)
        return loss, equinox.apply_updates(weights, change), moments

    return update, (weights, optimizer.init(weights), noise, jnp.roll(noise, 1, axis=-1))
