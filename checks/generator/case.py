"""One program with its devices and arguments, all drawn from a seed."""

import random
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from checks.generator import collective_steps, control_steps, index_steps, spectral_steps  # noqa: F401  they list their steps
from checks.generator.chains import chain
from checks.generator.draw import STEPS, Draw, MeshAxes
from checks.generator.masks import masked

PER_DEVICE, WHOLE_ARRAYS, ONE_DEVICE = "shard_map", "automatic sharding", "one device"
_STYLES = {PER_DEVICE: 15, WHOLE_ARRAYS: 3, ONE_DEVICE: 2}
_MESHES = [(3, 2), (2, 3), (3, 2), (4, 2), (2, 2), (3,), (5,), (3, 1), (2, 2, 2)]
_WIDE = {"complex64": 10, "float32": 3, "complex128": 2, "float64": 1}
_OTHER = {"int32": 2, "uint8": 1, "bfloat16": 1, "float16": 1}
_INDEXING_STYLES = {PER_DEVICE: 1, ONE_DEVICE: 4}
_INDEXING_TYPES = {"float32": 8, "complex64": 4, "complex128": 1, "float64": 1} | _OTHER
_INDEXING_EVERY = 3  # seeds
_CHAINS = 0.15  # of the programs, which end in a long chain
_MASKED = 0.15  # of the steps, which a mask follows
_LARGEST = 20_000  # elements on a device


@dataclass
class Case:
    """Use it with JAX's 64-bit types set as `needs_x64` says."""

    seed: int
    heard: list[Any] = field(default_factory=list)
    elements: int = 0  # that its arguments should roughly have, if not as few as will do

    def __post_init__(self) -> None:
        rng = random.Random(self.seed)
        self.is_indexing = self.seed % _INDEXING_EVERY == _INDEXING_EVERY - 1
        self.style = _weighted(rng, _INDEXING_STYLES if self.is_indexing else _STYLES)
        types = _WIDE | _OTHER if self.style == PER_DEVICE else _WIDE
        self.dtype = _weighted(rng, _INDEXING_TYPES if self.is_indexing else types)
        sizes = (1,) if self.style == ONE_DEVICE else rng.choice(_MESHES)
        devices = rng.sample(jax.devices("cpu"), prod(sizes))
        self.mesh = Mesh(np.reshape(devices, sizes), tuple("zyx"[: len(sizes)]))
        rank = rng.choice([2, 3, 3, 3, 4])
        if self.style == WHOLE_ARRAYS:
            self._spec = collective_steps.random_spec(rng, self.mesh, rank)
            self.shape = _distinct_sizes(rng, [prod(self.mesh.shape[name] for name in names) for names in self._spec])
        else:
            self._spec = [self.mesh.axis_names]
            self.shape = _distinct_sizes(rng, rng.choices([1, *sizes, prod(sizes), prod(sizes)], k=rank))
            self.shape = self.shape[1:] if prod(self.shape) > _LARGEST // 3 else self.shape
        growth = self.elements / (prod(self.shape) * (self.mesh.size if self.style == PER_DEVICE else 1))
        self._largest = max(_LARGEST, 6 * growth * prod(self.shape))
        while growth >= 2:
            axis, factor = rng.randrange(len(self.shape)), rng.choice([2, 2, 3, 4, 5])
            self.shape, growth = (
                tuple(x * factor if i == axis else x for i, x in enumerate(self.shape)),
                growth / factor,
            )

    def __str__(self) -> str:
        return f"{self.style}, mesh {self.mesh.devices.shape}, {self.dtype}{list(self.shape)}"

    @property
    def needs_x64(self) -> bool:
        return self.dtype in ("complex128", "float64")

    @property
    def orders_effects(self) -> bool:
        return self.style == ONE_DEVICE

    @cached_property
    def values(self) -> list[np.ndarray]:
        """Two arguments. A `shard_map` takes one row of each to a device."""
        rng = np.random.default_rng(self.seed)
        shape = (2, self.mesh.size, *self.shape) if self.style == PER_DEVICE else (2, *self.shape)
        if jnp.issubdtype(self.dtype, jnp.integer):
            return list(rng.integers(-1000, 1000, shape).astype(self.dtype))
        real, imaginary = rng.standard_normal((2, *shape))
        return list((real + 1j * imaginary if "complex" in self.dtype else real).astype(jnp.dtype(self.dtype)))

    def placed(self, values: list[np.ndarray]) -> list[Array]:
        where = NamedSharding(self.mesh, PartitionSpec(*self._spec))
        return jax.device_put(values, self.mesh.devices.flat[0] if self.style == ONE_DEVICE else where)

    def function(self, x: Array, other: Array) -> Any:
        if self.style != PER_DEVICE:
            return self._steps(x, other, {}, self.mesh if self.style == WHOLE_ARRAYS else None)
        peers: dict[MeshAxes, int] = dict(self.mesh.shape)
        if len(peers) > 1:
            peers["z", "y"] = peers["y", "z"] = peers["z"] * peers["y"]

        def on_device(x: Array, other: Array) -> Any:
            return jax.tree.map(lambda result: result[None], self._steps(x[0], other[0], peers, None))

        spec = PartitionSpec(*self._spec)
        return jax.shard_map(on_device, mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False)(x, other)

    def _steps(self, x: Array, other: Array, peers: dict[MeshAxes, int], mesh: Mesh | None) -> Any:
        """Each step takes the latest value, and may also read earlier ones."""
        draw = Draw(random.Random(f"steps {self.seed}"), peers, self.heard, mesh, [other, x])
        if self.is_indexing:
            return index_steps.several(draw, x, 9), draw.rng.choice(draw.seen[2:]) if draw.chance(0.3) else None
        fitting = [
            entry for entry in STEPS if (entry.any_type or self.dtype in _WIDE) and (peers or not entry.needs_peers)
        ]
        steps = {entry.step: entry.weight for entry in fitting}
        masks = random.Random(f"masks {self.seed}")
        for _ in range(draw.rng.randint(2, 4 if mesh else 7)):
            result = None
            while result is None or not (result.ndim and 1 < result.size < self._largest):
                result = _weighted(draw.rng, steps)(draw, x)
            draw.seen.append(x := masked(masks, result) if masks.random() < _MASKED else result)
        earlier = draw.rng.choice(draw.seen[2:]) if draw.chance(0.3) else None
        return chain(draw, x) if self.dtype in _WIDE and draw.chance(_CHAINS) else x, earlier


def _weighted(rng: random.Random, weights: dict[Any, int]) -> Any:
    return rng.choices(list(weights), list(weights.values()))[0]


def _distinct_sizes(rng: random.Random, divisors: list[int]) -> tuple[int, ...]:
    """Equal sizes would hide a permutation mistaken for its inverse."""
    sizes: list[int] = []
    for divisor in divisors:
        free = [size for size in range(divisor, 64, divisor) if size > 2 and size not in sizes]
        sizes.append(rng.choice(free[: max(1, (28 - 5 * len(divisors)) // divisor)]))
    return tuple(sizes)
