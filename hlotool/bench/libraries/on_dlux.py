"""Differentiable optics with dLux."""

import dLux
import jax
import jax.numpy as jnp
from dLux import layers, utils

from hlotool.bench.libraries.fields import smoothed
from hlotool.bench.libraries.workload import Problem

_DIAMETER = 2.4  # metres


def coronagraph(noise: jax.Array) -> Problem:
    """The gradient of the starlight that passes a Lyot coronagraph, in the shape of its mirror."""
    edge = len(noise)
    pupil, focus = utils.pixel_coords(edge, _DIAMETER), utils.pixel_coords(2 * edge, edge)  # the focus in λ/D
    train = [
        ("mirror", layers.Optic(utils.circle(pupil, _DIAMETER / 2), opd=jnp.zeros_like(noise), normalise=True)),
        ("to_focus", layers.FFT(pad=2)),
        ("occulter", layers.TransmissiveLayer(1 - utils.circle(focus, 3.0))),
        ("to_pupil", layers.FFT(inverse=True, crop=2)),
        ("stop", layers.TransmissiveLayer(utils.circle(pupil, 0.4 * _DIAMETER))),
    ]
    telescope = dLux.AngularOpticalSystem(edge, _DIAMETER, train, psf_npixels=96, psf_pixel_scale=0.02)
    wavelengths = jnp.array([620e-9, 660e-9, 700e-9])

    def leak(nanometres: jax.Array) -> jax.Array:
        return telescope.set("mirror.opd", 1e-9 * nanometres).propagate(wavelengths).sum()

    return jax.value_and_grad(leak), (60 * smoothed(noise, 8, 2),)
