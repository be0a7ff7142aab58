"""The distributed 3-D FFT in several spellings. Each function is one device's part, for `jax.shard_map`."""

import jax
import jax.numpy as jnp
from jax import lax

ROWS, COLUMNS = "rows", "columns"  # the mesh axes


def inverse(block: jax.Array) -> jax.Array:
    """Transforms the last three axes, rolling each to the end in turn. The result's order is (z, x, y)."""
    first = block.ndim - 3
    block = jnp.fft.ifft(block)
    for peers in (ROWS, COLUMNS):
        block = lax.all_to_all(block, peers, split_axis=first + 2, concat_axis=first, tiled=True)
        block = jnp.fft.ifft(jnp.moveaxis(block, first, -1))
    return block


def forward(block: jax.Array) -> jax.Array:
    """Undoes `inverse`."""
    block = jnp.fft.fft(block)
    for peers in (COLUMNS, ROWS):
        block = lax.all_to_all(block, peers, split_axis=2, concat_axis=1, tiled=True)
        block = jnp.fft.fft(jnp.moveaxis(block, -1, 0))
    return block


def inverse_of_slabs(block: jax.Array) -> jax.Array:
    planes = lax.all_to_all(jnp.fft.ifft2(block), ROWS, split_axis=1, concat_axis=0, tiled=True)
    return jnp.fft.ifft(jnp.moveaxis(planes, 0, -1))


def inverse_without_transposes(block: jax.Array) -> jax.Array:
    block = jnp.fft.ifft(block, axis=2)
    for peers, axis in ((COLUMNS, 1), (ROWS, 0)):
        block = lax.all_to_all(block, peers, split_axis=axis + 1, concat_axis=axis, tiled=True)
        block = jnp.fft.ifft(block, axis=axis)
    return block


def inverse_in_scan(blocks: jax.Array) -> jax.Array:
    return lax.scan(lambda carry, block: (carry, inverse(block)), None, blocks)[1]


def gradient_of_power(block: jax.Array) -> jax.Array:
    def power(block: jax.Array) -> jax.Array:
        field = inverse(block) * block.shape[-1] ** 1.5  # keeps values near 1
        return jnp.log1p(field.real**2 + field.imag**2).sum()

    return jax.grad(power)(block)


def divergence(*components: jax.Array) -> jax.Array:
    """Three spectral derivatives, each brought back on its own and then added."""

    def derivative(axis: int) -> jax.Array:
        modes = forward(components[axis])
        wavenumbers = lax.broadcasted_iota(jnp.float32, modes.shape, axis)
        return inverse(1j * wavenumbers * modes)

    return derivative(0) + derivative(1) + derivative(2)
