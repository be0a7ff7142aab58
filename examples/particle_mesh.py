"""One kick-drift step of a particle-mesh gravity code, on jaxDecomp's distributed FFTs. Needs `pip install jaxdecomp`.

There is one particle for each cell, stored as its displacement from that cell, as in cosmological simulations.
jaxDecomp hides its exchanges inside a custom call. hlotool finds them after XLA has partitioned the program.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

import hlotool

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

try:
    import jaxdecomp
except ModuleNotFoundError:
    sys.exit("This example needs jaxDecomp: pip install jaxdecomp")

MESH = Mesh(np.reshape(jax.devices(), (4, 2)), ("x", "y"))
PENCILS = P("x", "y")
EDGE = 64
HALO = 2  # cells. A particle may stray one cell less than this from its own
TIME_STEP = 0.1


def shifted(cells, mesh_axis, step):
    """What the device `step` places before this one holds."""
    peers = MESH.shape[mesh_axis]
    return jax.lax.ppermute(cells, mesh_axis, [(peer, (peer + step) % peers) for peer in range(peers)])


def cloud_in_cell(displacement):
    """The 8 cells around each particle, as indices into the block with its halo, and their weights."""
    home = jnp.moveaxis(jnp.indices(displacement.shape[:3]), 0, -1) + jnp.array([HALO, HALO, 0])
    below = jnp.floor(displacement)[..., None, :]
    corners = np.indices((2, 2, 2)).reshape(3, 8).T
    weights = jnp.prod(1 - jnp.abs(displacement[..., None, :] - below - corners), axis=-1)
    cells = home[..., None, :] + below.astype(int) + corners
    return (cells[..., 0], cells[..., 1], cells[..., 2] % EDGE), weights


@jax.shard_map(mesh=MESH, in_specs=PENCILS, out_specs=PENCILS)
def paint(displacement):
    cells, weights = cloud_in_cell(displacement)
    density = jnp.pad(jnp.zeros_like(displacement[..., 0]), [(HALO, HALO), (HALO, HALO), (0, 0)]).at[cells].add(weights)
    for mesh_axis in ("x", "y"):  # mass in the halo belongs to the neighbours
        low, inner, high = density[:HALO], density[HALO:-HALO], density[-HALO:]
        inner = inner.at[:HALO].add(shifted(high, mesh_axis, 1)).at[-HALO:].add(shifted(low, mesh_axis, -1))
        density = inner.swapaxes(0, 1)
    return density


@jax.shard_map(mesh=MESH, in_specs=PENCILS, out_specs=PENCILS)
def read_at_particles(field, displacement):
    for mesh_axis in ("x", "y"):
        halos = shifted(field[-HALO:], mesh_axis, 1), shifted(field[:HALO], mesh_axis, -1)
        field = jnp.concatenate([halos[0], field, halos[1]]).swapaxes(0, 1)
    cells, weights = cloud_in_cell(displacement)
    return jnp.sum(field[cells] * weights[..., None], axis=-2)


def gravity(density):
    modes = jaxdecomp.pfft3d(density.astype(jnp.complex64))
    wavenumbers = jaxdecomp.fftfreq3d(modes)
    squared = sum(k**2 for k in wavenumbers)
    potential = -modes / jnp.where(squared > 0, squared, 1)
    return jnp.stack([jaxdecomp.pifft3d(-1j * k * potential).real for k in wavenumbers], axis=-1)


def step(displacement, velocity):
    velocity = velocity + TIME_STEP * read_at_particles(gravity(paint(displacement)), displacement)
    return displacement + TIME_STEP * velocity, velocity


def main():
    displacement = np.random.default_rng(0).uniform(-0.5, 0.5, (EDGE, EDGE, EDGE, 3)).astype(np.float32)
    at_rest = jax.device_put((displacement, np.zeros_like(displacement)), NamedSharding(MESH, PENCILS))

    states = {}
    for name, jit in (("jax.jit", jax.jit), ("hlotool.jit", hlotool.jit)):
        states[name] = [np.asarray(array) for array in jit(step)(*at_rest)]

    pairs = zip(states["hlotool.jit"], states["jax.jit"], strict=True)
    error = np.max([np.linalg.norm(actual - expected) / np.linalg.norm(expected) for actual, expected in pairs])
    velocity = states["hlotool.jit"][1]
    print(f"{EDGE}³ particles on 4×2 devices: rms velocity {velocity.std():.2e}, mean {velocity.mean():.0e}")
    print(f"relative difference from jax.jit {error:.1e}")
    if not error < 1e-4:
        sys.exit("hlotool.jit and jax.jit disagree")


if __name__ == "__main__":
    main()
