"""A pseudo-spectral Navier–Stokes solver in plain `jnp.fft`, on an array that is sharded over 8 devices.

It follows the Taylor–Green vortex in a periodic box. Under jax.jit every FFT gathers the whole array on every
device. Under hlotool.jit the devices exchange slabs, and each transforms only its own.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

import hlotool

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

SLABS = NamedSharding(Mesh(jax.devices(), ("x",)), P("x"))  # arrays are [x, y, z, component]
SPACE = (0, 1, 2)
EDGE = 64
VISCOSITY = 0.01
TIME_STEP = 0.02
STEPS = 3


def to_modes(field):
    return jnp.fft.rfftn(field, axes=SPACE)


def to_grid(modes):
    return jnp.fft.irfftn(modes, (EDGE,) * 3, axes=SPACE)


def rate_of_change(modes):
    """du/dt = u × curl(u) - grad(pressure) + viscosity * laplacian(u), mode by mode."""
    whole, half = jnp.fft.fftfreq(EDGE, 1 / EDGE), jnp.fft.rfftfreq(EDGE, 1 / EDGE)
    k = jnp.stack(jnp.meshgrid(whole, whole, half, indexing="ij"), axis=-1)
    squared = jnp.sum(k**2, axis=-1, keepdims=True)

    vorticity = to_grid(1j * jnp.cross(k, modes))
    advection = to_modes(jnp.cross(to_grid(modes), vorticity))
    is_unaliased = jnp.all(jnp.abs(k) < EDGE / 3, axis=-1, keepdims=True)  # the 2/3 rule
    advection = jnp.where(is_unaliased, advection, 0)
    pressure_gradient = k * jnp.sum(k * advection, axis=-1, keepdims=True) / jnp.maximum(squared, 1)
    return advection - pressure_gradient - VISCOSITY * squared * modes


def step(velocity):
    """A low-storage Runge–Kutta scheme, whose stages take a third, a half and all of the step."""
    start = to_modes(velocity)

    def stage(index, modes):
        return start + TIME_STEP / (3 - index) * rate_of_change(modes)

    return to_grid(jax.lax.fori_loop(0, 3, stage, start))


def taylor_green_vortex():
    x, y, z = np.indices((EDGE,) * 3) * (2 * np.pi / EDGE)
    velocity = [np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z), np.zeros_like(z)]
    return jax.device_put(np.stack(velocity, axis=-1, dtype=np.float32), SLABS)


def simulate(name, jit):
    advance = jit(step, out_shardings=SLABS)
    velocity = advance(taylor_green_vortex()).block_until_ready()  # compiles
    start = time.perf_counter()
    for _ in range(STEPS - 1):
        velocity = advance(velocity).block_until_ready()
    seconds = (time.perf_counter() - start) / (STEPS - 1)
    velocity = np.asarray(velocity)
    print(f"{name:12} kinetic energy {1.5 * np.mean(velocity**2):.6f}, {seconds * 1e3:.0f} ms a step")
    return velocity


def main():
    expected, actual = simulate("jax.jit", jax.jit), simulate("hlotool.jit", hlotool.jit)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    print(f"{EDGE}³ after {STEPS} steps: relative difference from jax.jit {error:.1e}")
    if not error < 1e-5:
        sys.exit("hlotool.jit and jax.jit disagree")


if __name__ == "__main__":
    main()
