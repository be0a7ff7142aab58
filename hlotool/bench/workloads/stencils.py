"""Explicit grid solvers in ordinary JAX, each at a size that fits a core's cache and at one far beyond any cache."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from hlotool.bench.workloads.workload import Argument, Workload

WAVE_ORDER = 6  # in space
_SECOND_DERIVATIVE = (-49 / 18, 3 / 2, -3 / 20, 1 / 90)  # by distance from the centre
_DIRECTIONS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)])
_WEIGHTS = np.outer([1 / 6, 2 / 3, 1 / 6], [1 / 6, 2 / 3, 1 / 6]).astype(np.float32).reshape(9, 1, 1)
_SMALL_STEPS, _LARGE_STEPS = 200, 16


@dataclass(frozen=True)
class GridSolver(Workload):
    steps: int = 1
    fields: int = 1  # the first arguments, which are the state


def excitable(voltage: Array, recovery: Array, *, steps: int) -> tuple[Array, Array]:
    """The FitzHugh-Nagumo equations on a torus."""

    def diffusion(x: Array) -> Array:
        return sum(jnp.roll(x, shift, axis) for axis in (0, 1) for shift in (1, -1)) - 4 * x

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        v, w = state
        return v + 0.04 * (diffusion(v) + v - v**3 - w), w + 0.04 * (3 * diffusion(w) + 0.3 * (v - 0.8 * w + 0.1))

    return lax.fori_loop(0, steps, step, (voltage, recovery))


def basin(height: Array, u: Array, v: Array, *, steps: int) -> tuple[Array, ...]:
    """Shallow water with drag, on an Arakawa C grid. The velocities are on the faces, and the outer faces are walls."""

    def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        h, u, v = state
        u = u.at[:, 1:-1].add(-0.3 * (h[:, 1:] - h[:, :-1]) - 0.004 * u[:, 1:-1])
        v = v.at[1:-1].add(-0.3 * (h[1:] - h[:-1]) - 0.004 * v[1:-1])
        east = u[:, 1:-1] * (1 + (h[:, 1:] + h[:, :-1]) / 2)
        north = v[1:-1] * (1 + (h[1:] + h[:-1]) / 2)
        h = h.at[:, :-1].add(-0.3 * east).at[:, 1:].add(0.3 * east)
        return h.at[:-1].add(-0.3 * north).at[1:].add(0.3 * north), u, v

    return lax.fori_loop(0, steps, step, (height, u, v))


def lattice_flow(populations: Array, *, steps: int) -> Array:
    """Incompressible D2Q9 flow under a shear force. The populations are held less their values at rest."""
    cy, cx = _DIRECTIONS.T.astype(np.float32)[..., None, None]
    force = 1e-4 * jnp.sin(2 * jnp.pi * jnp.arange(populations.shape[1]) / populations.shape[1])[:, None]

    def step(_: Array, f: Array) -> Array:
        ux, uy = jnp.sum(cx * f, 0), jnp.sum(cy * f, 0)
        along = cx * ux + cy * uy
        settled = _WEIGHTS * (f.sum(0) + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))
        f += 1.4 * (settled - f) + 3 * _WEIGHTS * cx * force
        return jnp.stack([jnp.roll(f[index], tuple(shift), (0, 1)) for index, shift in enumerate(_DIRECTIONS)])

    return lax.fori_loop(0, steps, step, populations)


def source_of(edge: int) -> tuple[int, int, int]:
    return edge // 4, edge // 3, edge // 2


def acoustic(before: Array, now: Array, medium: Array, signal: Array) -> tuple[Array, Array]:
    """Pressure, which is zero outside the box. `medium` is the Courant number squared, and each sample is a step."""
    edge, reach = len(now), WAVE_ORDER // 2

    def step(state: tuple[Array, Array], sample: Array) -> tuple[tuple[Array, Array], None]:
        before, now = state
        wide, laplacian = jnp.pad(now, reach), 3 * _SECOND_DERIVATIVE[0] * now
        for distance, weight in enumerate(_SECOND_DERIVATIVE[1:], 1):
            corners = reach + distance * np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
            laplacian += weight * sum(wide[z : z + edge, y : y + edge, x : x + edge] for z, y, x in corners)
        return (now, (2 * now - before + medium * laplacian).at[source_of(edge)].add(sample)), None

    return lax.scan(step, (before, now), signal)[0]


def _two_fields(edge: int, _: str) -> list[Argument]:
    return [Argument((edge, edge), "float32", P(), 0.3)] * 2


def _staggered(edge: int, _: str) -> list[Argument]:
    return [Argument(shape, "float32", P(), 0.01) for shape in ((edge, edge), (edge, edge + 1), (edge + 1, edge))]


def _populations(edge: int, _: str) -> list[Argument]:
    return [Argument((9, edge, edge), "float32", P(), 0.003)]


def _survey(edge: int, _: str, *, steps: int) -> list[Argument]:
    box = (edge,) * 3
    medium = np.broadcast_to(np.linspace(0.06, 0.18, edge, dtype=np.float32), box)  # it is stable below 0.22
    # The source is as strong as the noise in the whole box, or the check would not miss it.
    signal = Argument((steps,), "float32", P(), edge**1.5 / steps)
    return [*[Argument(box, "float32", P())] * 2, Argument(box, "float32", P(), values=medium), signal]


def _two_sizes(
    name: str, summary: str, program: Callable, arguments: Callable, fields: int, cpu: tuple, gpu: tuple
) -> list[GridSolver]:
    def solver(suffix: str, steps: int, cpu_size: int, gpu_size: int) -> GridSolver:
        # The wave takes a step for each sample of its signal.
        counted = partial(arguments, steps=steps) if program is acoustic else arguments
        looping = program if program is acoustic else partial(program, steps=steps)
        sizes: dict = {"cpu_size": cpu_size, "gpu_size": gpu_size, "steps": steps, "fields": fields}
        return GridSolver(f"{name}_{suffix}", f"{steps} steps of {summary}", looping, counted, **sizes)

    return [*map(solver, ("small", "large"), (_SMALL_STEPS, _LARGE_STEPS), cpu, gpu)]


STENCILS = (
    *_two_sizes("reaction", "reaction-diffusion, by rolls", excitable, _two_fields, 2, (224, 4608), (1024, 12288)),
    *_two_sizes("staggered", "shallow water, by slices and .at[]", basin, _staggered, 3, (192, 3584), (768, 10240)),
    *_two_sizes("boltzmann", "a D2Q9 lattice Boltzmann flow", lattice_flow, _populations, 1, (112, 2048), (448, 6144)),
    *_two_sizes("acoustic", "a 3-D acoustic wave with a source", acoustic, _survey, 2, (40, 272), (96, 576)),
)
