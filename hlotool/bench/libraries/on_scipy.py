"""Images and sound with `jax.scipy`."""

import jax
import jax.numpy as jnp
from jax.scipy import fft, signal

from hlotool.bench.libraries.workload import Problem

_WINDOW = 1024


def deblur(noise: jax.Array) -> Problem:
    """Richardson-Lucy deconvolution."""

    def restored(photo: jax.Array, blur: jax.Array) -> jax.Array:
        def refine(_: jax.Array, estimate: jax.Array) -> jax.Array:
            ratio = photo / signal.fftconvolve(estimate, blur, mode="same")
            return estimate * signal.fftconvolve(ratio, blur[::-1, ::-1], mode="same")

        return jax.lax.fori_loop(0, 3, refine, photo)

    bell = jnp.exp(-(jnp.linspace(-3, 3, 21) ** 2) / 2)
    return restored, (1 + noise**2, jnp.outer(bell, bell) / bell.sum() ** 2)


def screened_poisson(noise: jax.Array) -> Problem:
    """Solves (1 - s∇²)u = image for each colour, between reflecting edges."""

    def solved(image: jax.Array, strength: jax.Array) -> jax.Array:
        rows, columns = (4 * jnp.sin(jnp.pi * jnp.arange(edge) / (2 * edge)) ** 2 for edge in image.shape[1:])
        modes = fft.dctn(image, axes=(1, 2))
        return fft.idctn(modes / (1 + strength * jnp.add.outer(rows, columns)), axes=(1, 2))

    return solved, (noise, jnp.float32(8))


def whiten(noise: jax.Array) -> Problem:
    """Divides each frequency of a recording by its level over time."""

    def flattened(sound: jax.Array) -> jax.Array:
        *_, frames = signal.stft(sound, nperseg=_WINDOW)
        level = jnp.sqrt(jnp.mean(jnp.abs(frames) ** 2, axis=-1, keepdims=True))
        return signal.istft(frames / (level + 1e-6), nperseg=_WINDOW)[1]

    return flattened, (noise + 0.5 * jnp.roll(noise, 1, axis=-1),)
