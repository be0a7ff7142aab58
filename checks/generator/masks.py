"""Products with a mask that hides infinities and NaN. XLA makes selects of them, so `jax.jit` stays finite."""

import random

import jax.numpy as jnp
from jax import Array, lax


def masked(rng: random.Random, x: Array) -> Array:
    """Zero at some indices, and finite at the others. The indices decide, since rounding could flip a comparison."""
    if not jnp.issubdtype(x.dtype, jnp.inexact) or not x.ndim:
        return x
    places = sum(lax.broadcasted_iota(jnp.int32, x.shape, axis) * rng.randint(1, 4) for axis in range(x.ndim))
    level = jnp.asarray(places % rng.choice([3, 5, 7]), x.real.dtype)
    is_kept = level != 0
    form = rng.choice(
        [
            lambda: x * (is_kept * (1 / level)),
            lambda: is_kept * (x / level),
            lambda: (x + jnp.sqrt(level - 0.5)) * is_kept,
            lambda: (
                (x + jnp.where(is_kept, 0, rng.choice([jnp.nan, jnp.inf])).astype(x.dtype)) * is_kept.astype(x.dtype)
            ),
            lambda: x * (is_kept / jnp.sqrt(level)),
        ]
    )
    is_wide = x.real.dtype.itemsize >= 4
    if is_wide and x.dtype.kind == "c" and rng.random() < 0.6:  # a kernel takes in what lies beside a transform
        return jnp.fft.fft(form(), norm="ortho")
    return form()
