"""What a step can draw on while a program is traced, and the list of all steps."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

MeshAxes = str | tuple[str, ...]


@dataclass
class Draw:
    rng: random.Random
    peers: dict[MeshAxes, int]  # empty unless the program is written for each device
    heard: list[Any]  # what callbacks were given, in the order of their calls
    mesh: jax.sharding.Mesh | None = None  # for a program on whole arrays that XLA partitions
    seen: list[Array] = field(default_factory=list)

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def axis(self, x: Array) -> int:
        return self.rng.randrange(x.ndim)

    def axes(self, x: Array, most: int) -> list[int]:
        """In no particular order."""
        return self.rng.sample(range(x.ndim), self.rng.randint(1, min(most, x.ndim)))

    def mesh_axes(self) -> MeshAxes:
        return self.rng.choice(list(self.peers))

    def place(self) -> Array:
        """An integer that differs between devices, where there are several."""
        return lax.axis_index(self.mesh_axes()) if self.peers else jnp.int32(1)

    def one_of(self, x: Array, *steps: "Step") -> Array:
        """A step that does not fit leaves the value as it is."""
        result = self.rng.choice(steps)(self, x)
        return x if result is None else result


Step = Callable[[Draw, Array], Array | None]
"""Takes the latest value. None means that it does not fit."""


@dataclass(frozen=True)
class Listed:
    step: Step
    weight: int
    any_type: bool  # it keeps integers and half floats as they are
    needs_peers: bool


STEPS: list[Listed] = []


def listed(weight: int, any_type: bool = False, needs_peers: bool = False) -> Callable[[Step], Step]:
    def add(step: Step) -> Step:
        STEPS.append(Listed(step, weight, any_type, needs_peers))
        return step

    return add


def same(draw: Draw, x: Array) -> Array:
    return x


def is_integer(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.integer)


def divided(x: Array, divisor: Any) -> Array:
    return x // divisor if is_integer(x) else x / divisor


def as_complex(x: Array) -> Array:
    return x.astype(jnp.result_type(x.dtype, jnp.complex64))


def pattern(like: Array, length: int, start: Array | int = 0) -> Array:
    """A vector of real values that all differ, of the precision of `like`."""
    dtype = like.real.dtype
    ramp = jnp.arange(length, dtype=dtype) + jnp.asarray(start, dtype)
    return ramp * 3 + 1 if is_integer(like) else jnp.cos(ramp)
