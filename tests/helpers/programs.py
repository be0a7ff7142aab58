"""Distributed 3-D FFTs, spelled in the ways that users spell them."""

import jax.numpy as jnp
from support import exchange


def pencils(x, transform=jnp.fft.ifft):
    """Takes [a/z, b/y, c] and gives [c/z, a/y, b]."""
    for axis in "zy":
        x = jnp.moveaxis(exchange(transform(x), axis, 2, 0), 0, 2)
    return transform(x)


def pencils_in_place(x, transform=jnp.fft.ifft):
    """Takes [a/z, b/y, c] and gives [a, b/z, c/y]."""
    x = exchange(transform(x, axis=2), "y", 2, 1)
    x = exchange(transform(x, axis=1), "z", 1, 0)
    return transform(x, axis=0)


def slabs(x, transform=jnp.fft.ifft):
    """Takes [a/z, b, c] and gives [a, b/z, c]."""
    return transform(exchange(transform(transform(x, axis=2), axis=1), "z", 1, 0), axis=0)
