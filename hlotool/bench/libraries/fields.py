"""Smooth starting fields. A solver would damp white noise at once, or blow up on it."""

from functools import partial

import jax
import jax.numpy as jnp


@partial(jax.jit, static_argnames="dimensions")
def smoothed(noise: jax.Array, modes: float, dimensions: int) -> jax.Array:
    """Keeps about `modes` waves along each of the last axes, and scales the peak to 1."""
    shape, axes = noise.shape[-dimensions:], tuple(range(-dimensions, 0))
    waves = jnp.meshgrid(*(jnp.fft.fftfreq(edge, 1 / edge) for edge in shape), indexing="ij", sparse=True)
    envelope = jnp.exp(-sum(wave**2 for wave in waves) / modes**2)
    field = jnp.fft.ifftn(jnp.fft.fftn(noise, axes=axes) * envelope, axes=axes).real
    return field / jnp.abs(field).max()
