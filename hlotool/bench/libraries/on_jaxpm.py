"""Particle-mesh gravity with JaxPM."""

import jax
import jax.numpy as jnp
import jax_cosmo
from jaxpm import distributed, kernels, painting, pm

from hlotool.bench.libraries.fields import smoothed
from hlotool.bench.libraries.workload import Problem

_FIRST_SCALE_FACTOR, _STRIDE, _STEPS = 0.2, 0.1, 3


def collapse(noise: jax.Array) -> Problem:
    """A Zel'dovich start and leapfrog steps, with particles held as displacements from their cells."""
    rates = pm.make_ode_fn(noise.shape, paint_absolute_pos=False)

    def final_density(linear: jax.Array, matter: jax.Array) -> jax.Array:
        cosmology = jax_cosmo.Planck15(Omega_c=matter)

        def leapfrog(index: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            (moved, momentum), start = state, _FIRST_SCALE_FACTOR + index * _STRIDE
            moved += _STRIDE / 2 * rates((moved, momentum), start, cosmology)[0]
            momentum += _STRIDE * rates((moved, momentum), start + _STRIDE / 2, cosmology)[1]
            return moved + _STRIDE / 2 * rates((moved, momentum), start + _STRIDE, cosmology)[0], momentum

        first = pm.lpt(cosmology, linear, a=_FIRST_SCALE_FACTOR)[:2]
        return painting.cic_paint_dx(jax.lax.fori_loop(0, _STEPS, leapfrog, first)[0])

    return final_density, (3 * smoothed(noise, len(noise) / 6, 3), jnp.float32(0.27))


def binding_energy(noise: jax.Array) -> Problem:
    """The gradient of the potential energy in the particles' positions: paint, solve, and read."""
    shape = noise.shape[:-1]

    def energy(positions: jax.Array) -> jax.Array:
        modes = distributed.fft3d(painting.cic_paint(jnp.zeros(shape), positions))
        potential = distributed.ifft3d(modes * kernels.invlaplace_kernel(kernels.fftk(modes)))
        return painting.cic_read(potential, positions).sum() / 2

    return jax.grad(energy), (distributed.uniform_particles(shape) + 1.5 * noise,)
