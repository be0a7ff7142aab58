"""Random grid solvers: shifts with every boundary, faces, components, masks, convolutions, loops and gradients."""

import random
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROWS, _OTHERS = (16, 17, 29, 32, 47, 64, 75), (4, 7, 12, 28, 31, 36)
_MODES = ("constant", "edge", "wrap", "reflect", "symmetric")


class StencilProgram:
    """Each trace draws the same steps. Every step is a weighted mean, so values stay moderate."""

    def __init__(self, seed: int, shape: tuple[int, ...] = ()) -> None:
        self.seed, rng, numbers = seed, random.Random(seed), np.random.default_rng(seed)
        self.shape = shape or (*(rng.choice(_OTHERS) for _ in range(rng.choice([0, 1, 1, 1, 2, 2]))), rng.choice(_ROWS))
        self.shape = (self.shape[0] * 9 + 1,) if len(self.shape) == 1 else self.shape
        self.dtype = np.dtype(rng.choice(["float32"] * 4 + ["float64", "int32", "complex64"]))
        real, imaginary = numbers.uniform(0.5, 2, (2, 3, *self.shape))
        fields = {"c": real + 1j * imaginary, "i": real * 100}.get(self.dtype.kind, real).astype(self.dtype)
        self.is_gradient = self.dtype.kind == "f" and rng.random() < 0.15
        if self.dtype.kind == "f" and not self.is_gradient and rng.random() < 0.25:
            fields.flat[numbers.integers(fields.size, size=3)] = np.nan, np.inf, -np.inf
        self.arguments = (*fields, numbers.uniform(0.1, 0.2, 64).astype(self.dtype))

    def __call__(self, u: Array, v: Array, given: Array, small: Array) -> Any:
        if self.is_gradient:
            return jax.grad(lambda u, v: sum((x**2).sum() for x in self._solved(u, v, given, small)), (0, 1))(u, v)
        return self._solved(u, v, given, small)

    def _solved(self, u: Array, v: Array, given: Array, small: Array) -> list[Array]:
        trips = random.Random(f"trips {self.seed}").choice([0, 0, 2, 5, 9, 13])

        def step(fields: tuple[Array, Array], source: Array) -> tuple[tuple[Array, Array], Array]:
            self._rng = rng = random.Random(f"steps {self.seed}")
            self._given, self._small, self._source, (u, v) = given, small, source, fields
            new = self._mean(u, self._updated(self._mean(self._shifted(v), self._shifted(v))))
            for _ in range(rng.randint(0, 2)):
                new = self._updated(self._mean(new, self._shifted(rng.choice([new, u, v]))))
            last = rng.choice([lambda: u, lambda: self._mean(v, self._shifted(new)), lambda: self._updated(v)])()
            return (new, last), new[(rng.randrange(4),) * rng.randint(1, u.ndim)]

        fields, faces = lax.scan(step, (u, v), small[:trips]) if trips else step((u, v), small[0])
        return [*fields, faces]

    def _mean(self, *terms: Array) -> Array:
        total = sum(terms[1:], terms[0])
        return total - terms[0] * 3 if self.dtype.kind == "i" else total / len(terms)

    def _shifted(self, x: Array) -> Array:
        rng = self._rng
        axis, shift = rng.randrange(x.ndim), rng.choice([-2, -1, -1, 1, 1, 2])
        size, margins = x.shape[axis], [(2, 2) if i == axis or rng.random() < 0.2 else (0, 0) for i in range(x.ndim)]
        window = tuple(
            slice(low + shift * (i == axis), low + shift * (i == axis) + x.shape[i])
            for i, (low, _) in enumerate(margins)
        )
        first, last = (lax.slice_in_dim(x, *ends, axis=axis) for ends in ((0, 1), (size - 1, size)))
        steps: list[Callable[[], Array]] = [
            lambda: jnp.roll(x, shift, axis),
            lambda: jnp.roll(x, (shift, 1), (axis, -1)),
            lambda: jnp.pad(x, margins, rng.choice(_MODES))[window],
            lambda: jnp.pad(x, margins, rng.choice(_MODES))[window],
            lambda: self._mean(x, jnp.diff(x, axis=axis, prepend=first * 0)),
            lambda: jnp.diff(jnp.diff(jnp.concatenate([-first, x, last], axis), axis=axis) * self._small[1], axis=axis),
            lambda: jnp.flip(x, axis) if rng.random() < 0.3 else jnp.roll(x, size // 2, axis),
        ]
        return rng.choice(steps)()

    def _updated(self, x: Array) -> Array:
        rng, axis = self._rng, self._rng.randrange(x.ndim)
        inner, point = (slice(1, -1),) * x.ndim, tuple(rng.randrange(size) for size in x.shape)
        index = lax.broadcasted_iota(np.int32, x.shape, axis)

        def face(at: int) -> tuple[Any, ...]:
            return (*(slice(None),) * axis, at)

        steps: list[Callable[[], Array]] = [
            lambda: x.at[face(0)].set(x[face(1)]).at[face(-1)].set(0),
            lambda: x.at[face(-1)].add(x[face(rng.choice([0, -2]))] * self._small[2]),
            lambda: x.at[inner].add(self._shifted(x)[inner] * self._small[3]),
            lambda: self._given.at[inner].set(self._mean(x[inner], x[(slice(2, None),) * x.ndim])),
            lambda: x.at[point].add(self._source),
            lambda: jnp.where((self._given.real > 1) & (index != 2), x, self._given),
            lambda: x + (index * self._small[4]).astype(x.dtype) * self._small[5],
            lambda: self._by_components(x),
        ]
        if self.dtype.kind == "f":
            steps += [
                lambda: jnp.sqrt(x * x + self._given) / 2,
                lambda: jnp.tanh(x) * self._given,
                lambda: self._convolved(x),
            ]
        return rng.choice(steps)()

    def _by_components(self, x: Array) -> Array:
        axis = self._rng.choice([0, 0, -1])
        stacked = jnp.moveaxis(jnp.stack([x, self._shifted(x), self._given], axis), axis, 0)
        mixed = jnp.einsum("ij,j...->i...", self._small[:9].reshape(3, 3), stacked)[np.array([2, 0, 1])]
        return self._shifted(mixed[1]) + mixed.sum(0, dtype=x.dtype)

    def _convolved(self, x: Array) -> Array:
        width = self._rng.choice([2, 3, 3, 4])
        weights = jnp.resize(self._small, (width,) * x.ndim) / width**x.ndim
        return jax.scipy.signal.convolve(x, weights, "same", "direct")
