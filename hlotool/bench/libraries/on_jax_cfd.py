"""Incompressible flow with JAX-CFD."""

import jax
import jax.numpy as jnp
from jax_cfd.base import boundaries, equations, forcings, funcutils, grids, pressure
from jax_cfd.spectral import equations as spectral_equations, time_stepping

from hlotool.bench.libraries.fields import smoothed
from hlotool.bench.libraries.workload import Problem


def decaying_vortices(noise: jax.Array) -> Problem:
    """Unforced 2-D flow with drag, by the spectral solver. It returns a snapshot after every third step."""
    grid = _periodic_box(noise.shape)
    flow = spectral_equations.NavierStokes2D(viscosity=5e-4, grid=grid, drag=0.05)
    step = time_stepping.crank_nicolson_rk3(flow, 0.2 * min(grid.step))

    def snapshots(vorticity: jax.Array) -> jax.Array:
        _, spectra = funcutils.trajectory(funcutils.repeated(step, 3), 3)(jnp.fft.rfft2(vorticity))
        return jnp.fft.irfft2(spectra, grid.shape)

    return snapshots, (10 * smoothed(noise, 8, 2),)


def stirred_box(noise: jax.Array) -> Problem:
    """3-D flow under a shear force, by finite volumes on a staggered grid."""
    grid, walls = _periodic_box(noise.shape[1:]), boundaries.periodic_boundary_conditions(3)
    velocity = tuple(
        grids.GridVariable(grids.GridArray(component, face, grid), walls)
        for component, face in zip(smoothed(noise, 3, 3), grid.cell_faces, strict=True)
    )
    shear = forcings.kolmogorov_forcing(grid, scale=0.5, k=3)
    step = equations.semi_implicit_navier_stokes(1.0, 5e-3, 0.25 * min(grid.step), grid, forcing=shear)
    return funcutils.repeated(step, 4), (jax.jit(pressure.projection)(velocity),)


def _periodic_box(shape: tuple[int, ...]) -> grids.Grid:
    return grids.Grid(shape, domain=[(0, 2 * jnp.pi)] * len(shape))
