"""The workloads other than pencil FFTs, written as a user would write them."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from hlotool.bench.workloads.pencils import ROWS

KEPT_MODES = 16
HEADS = 16
_NEWTON_STEPS = 8


def sharded_fftn(field: jax.Array) -> jax.Array:
    return lax.with_sharding_constraint(jnp.fft.fftn(field), P(ROWS))


def jaxdecomp_forces(density: jax.Array) -> jax.Array:
    """Solves Poisson's equation, and takes the three components of the gradient."""
    import jaxdecomp

    modes = jaxdecomp.pfft3d(density.astype(jnp.complex64))
    kx, ky, kz = jaxdecomp.fftfreq3d(modes)
    squared = kx**2 + ky**2 + kz**2
    potential = modes / jnp.where(squared > 0, squared, 1)
    components = [jnp.real(jaxdecomp.pifft3d(1j * k * potential)) for k in (kx, ky, kz)]
    return jnp.stack(components, axis=-1)


def round_trip(block: jax.Array) -> jax.Array:
    there = lax.all_to_all(block, ROWS, split_axis=2, concat_axis=0, tiled=True)
    return lax.all_to_all(jnp.tanh(there) * 2, ROWS, split_axis=0, concat_axis=2, tiled=True)


def exchange_then_sum(block: jax.Array) -> jax.Array:
    there = lax.all_to_all(block, ROWS, split_axis=2, concat_axis=0, tiled=True)
    return jnp.sum(there, axis=1, keepdims=True)


def ifft_by_axis(modes: jax.Array) -> jax.Array:
    return jnp.fft.ifft(jnp.fft.ifft(jnp.fft.ifft(modes, axis=0), axis=1), axis=2)


def real_filter(field: jax.Array, response: jax.Array) -> jax.Array:
    filtered = response * jnp.fft.fftn(field)
    return jnp.real(jnp.fft.ifftn(filtered))


def fourier_layer(images: jax.Array, weights: jax.Array) -> jax.Array:
    """A layer of a Fourier neural operator: it mixes channels in the lowest modes and drops the rest."""
    spectrum = jnp.fft.rfft2(images, axes=(1, 2))
    mixed = jnp.einsum("nhwc,hwcd->nhwd", spectrum[:, :KEPT_MODES, :KEPT_MODES], weights)
    padded = jnp.pad(mixed, [(0, whole - kept) for whole, kept in zip(spectrum.shape, mixed.shape, strict=True)])
    return jax.nn.gelu(images + jnp.fft.irfft2(padded, images.shape[1:3], axes=(1, 2)))


def newton_loop(momentum: jax.Array) -> jax.Array:
    """The Lorentz factor, with its square root taken by Newton's method."""

    def refine(_: jax.Array, root: jax.Array) -> jax.Array:
        return 0.5 * (root + (momentum**2 + 1) / root)

    return lax.fori_loop(0, _NEWTON_STEPS, refine, momentum**2 + 1)


def ulysses(tokens: jax.Array, projections: jax.Array, output: jax.Array) -> jax.Array:
    """Attention that trades a share of the sequence for a share of the heads, and back."""

    def heads(index: int) -> jax.Array:
        projected = (tokens @ projections[index]).reshape(*tokens.shape[:2], HEADS, -1)
        return lax.all_to_all(projected, ROWS, split_axis=2, concat_axis=1, tiled=True)

    attended = attention(heads(0), heads(1), heads(2))
    return lax.all_to_all(attended, ROWS, split_axis=1, concat_axis=2, tiled=True).reshape(tokens.shape) @ output


def attention(queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    """All are [batch, token, head, feature]."""
    logits = jnp.einsum("nthf,nshf->nhts", queries, keys) * queries.shape[-1] ** -0.5
    return jnp.einsum("nhts,nshf->nthf", jax.nn.softmax(logits, axis=-1), values)


def experts(tokens: jax.Array, widen: jax.Array, narrow: jax.Array) -> jax.Array:
    """A mixture-of-experts layer after routing: tokens travel to their expert's device, and back."""
    arrived = lax.all_to_all(tokens, ROWS, split_axis=0, concat_axis=1, tiled=True)
    processed = jax.nn.gelu(arrived @ widen) @ narrow
    return lax.all_to_all(processed, ROWS, split_axis=1, concat_axis=0, tiled=True)


def complex_sum(wave: jax.Array, potential: jax.Array) -> jax.Array:
    """The squared distance that a split-step phase factor moves a wave function."""
    change = wave * jnp.exp(-0.5j * potential) - wave
    return jnp.sum(change.real**2 + change.imag**2)
