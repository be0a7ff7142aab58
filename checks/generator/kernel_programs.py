"""Random programs of the kind that one kernel takes in: copies, pointwise ops and reductions around transforms."""

import random
from collections.abc import Callable
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_LENGTHS = (2, 3, 5, 6, 7, 8, 9, 12, 14, 16, 20, 27, 35, 36, 48, 50, 63, 64, 98, 120)
_SIZES = (1, 2, 3, 4, 6, 7, 8, 9, 11, 16, 17, 24, 33)


class KernelProgram:
    """Each trace draws the same steps. Other operands come from one flat argument, so that none is a constant."""

    def __init__(self, seed: int) -> None:
        self.seed, rng = seed, random.Random(seed)
        shape = [rng.choice(_SIZES) for _ in range(rng.randint(1, 2))]
        shape.insert(rng.randint(0, len(shape)), rng.choice(_LENGTHS))
        dtype = np.dtype(rng.choice(["float32", "complex64", "complex64", "float64", "complex128"]))
        parts = np.random.default_rng(seed).standard_normal((3, *shape))
        x = (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
        self.arguments = x, np.random.default_rng(seed).uniform(0.5, 2, 1 << 16).astype(x.real.dtype)

    def __call__(self, x: Array, spare: Array) -> list[Array]:
        self._rng, self._spare, kept = random.Random(f"steps {self.seed}"), spare, []
        self._axis = self._rng.randrange(x.ndim)
        for transform in range(self._rng.randint(1, 3), -1, -1):
            for _ in range(self._rng.randint(0, 3)):
                x = self._rng.choice([self._copied, self._computed, self._copied, self._computed, self._mixed])(x)
                kept += [self._kept(x)] if self._rng.random() < 0.25 else []
            x = self._rng.choice([self._transformed] * 4 + [self._paired, self._looped])(x) if transform else x
        return [self._kept(x) if self._rng.random() < 0.3 else x, *kept]

    def _kept(self, x: Array) -> Array:
        """A value that is returned. No sum may cancel, and no index may hang on rounding."""
        axis, size = self._some_axis(x), jnp.abs(x) + self._other(x, 1)
        steps: list[Callable[[], Array]] = [
            lambda: x,
            lambda: x * self._other(x, 0.6),
            lambda: size.sum(),
            lambda: (x + 3 * size).sum(self._rng.sample(range(x.ndim), self._rng.randint(1, x.ndim))),
            lambda: size.max(axis),
            lambda: -size.min(),
            lambda: jnp.vdot(x, x),
            lambda: jnp.take_along_axis(size, size.argmin(axis, keepdims=True), axis),
        ]
        return self._rng.choice(steps)()

    def _paired(self, x: Array) -> Array:
        """The product of two transforms of the same rows."""
        state, axis = self._rng.getstate(), self._axis
        first = self._transformed(x)
        self._rng.setstate(state)
        self._axis = axis
        return first * self._transformed(x.conj() * self._spare[3] + 1) / first.size**0.5

    def _looped(self, x: Array) -> Array:
        axes = self._rng.sample(range(x.ndim), self._rng.randint(1, min(x.ndim, 2)))
        if any(x.shape[axis] not in _LENGTHS for axis in axes):
            return self._transformed(x)
        factor, is_normalized = jnp.exp(1j * self._other(x, 0.6)), self._rng.random() < 0.3

        def trip(z: Array, _: None) -> tuple[Array, Array]:
            z = jnp.fft.ifftn(jnp.fft.fftn(z * factor, axes=axes) * factor, axes=axes) + 0.1
            return z / jnp.abs(z).max() if is_normalized else z, jnp.abs(z).sum()

        z, sizes = lax.scan(trip, x + 0j, length=self._rng.randint(3, 4))
        return z * (sizes[0] / sizes[-1])

    def _mixed(self, x: Array) -> Array:
        """Ops that relate rows: channels, patches, frames and mirror images."""
        axis, rng = self._rng.randrange(x.ndim), self._rng
        size = x.shape[axis]
        picked = [lax.index_in_dim(x, rng.randrange(size), axis, keepdims=False) for _ in range(3)]
        starts, width = (self._spare[:5] * size - size).astype(np.int32), rng.randint(1, size)
        frames = np.arange(0, size - width + 1, max(width // 2, 1))[:6, None] + np.arange(width)
        steps: list[Callable[[], Array]] = [
            lambda: jnp.stack([picked[0] * 0.5 + picked[1], picked[1] - 2 * picked[2], picked[0]], axis),
            lambda: jnp.stack([x, x * self._other(x, 0.6)], axis),
            lambda: jax.vmap(lambda start: lax.dynamic_slice_in_dim(x, start, width, axis))(starts),
            lambda: jnp.take(x, frames, axis),
            lambda: x * jnp.roll(jnp.flip(jnp.resize(self._spare, x.shape), axis), 1, axis),
            lambda: jnp.fft.fftshift(x),
        ]
        return rng.choice(steps)() if x.size < 1 << 15 and x.ndim < 4 else x

    def _some_axis(self, x: Array) -> int:
        """Often the one before, which a kernel can follow furthest."""
        self._axis = self._axis if self._axis < x.ndim and self._rng.random() < 0.6 else self._rng.randrange(x.ndim)
        return self._axis

    def _transformed(self, x: Array) -> Array:
        axis, rng = self._some_axis(x), self._rng
        length = x.shape[axis] if x.shape[axis] in _LENGTHS and rng.random() < 0.8 else rng.choice(_LENGTHS[:12])
        kinds: list[Any] = [jnp.fft.fft, jnp.fft.ifft, jnp.fft.irfft if jnp.iscomplexobj(x) else jnp.fft.rfft]
        return rng.choice(kinds)(x, length, axis)

    def _copied(self, x: Array) -> Array:
        axis, rng = self._some_axis(x), self._rng
        size = x.shape[axis]
        start, factor = rng.randrange(size), rng.choice([n for n in range(1, size + 1) if size % n == 0])
        margins = [
            (rng.randint(-(size > 2), 5), rng.randint(0, 5), int(rng.random() < 0.2)) if i == axis else (0, 0, 0)
            for i in range(x.ndim)
        ]
        traced = (self._spare[start] * size - size).astype(rng.choice([np.int32, np.int64]))  # may lie outside
        steps: list[Callable[[], Array]] = [
            lambda: x.transpose(rng.sample(range(x.ndim), x.ndim)),
            lambda: x.reshape(*x.shape[:axis], factor, -1, *x.shape[axis + 1 :]),
            lambda: x.reshape(rng.sample(x.shape, x.ndim)),
            lambda: x.reshape(*x.shape[: max(axis - 1, 0)], -1, *x.shape[axis + 1 :]),
            lambda: lax.slice_in_dim(x, start // 2, rng.randint(start + 1, size), rng.choice([1, 1, 2]), axis),
            lambda: lax.pad(x, jnp.asarray(rng.choice([0, 0, 1.5]), x.dtype), margins),
            lambda: jnp.roll(x, start, axis),
            lambda: jnp.flip(x, axis),
            lambda: lax.dynamic_slice_in_dim(x, traced, size - start, axis, allow_negative_indices=False),
            lambda: lax.dynamic_update_slice_in_dim(jnp.sin(x.real).repeat(2, axis).astype(x.dtype), x, traced, axis),
            lambda: lax.dynamic_update_slice_in_dim(jnp.ones_like(x).repeat(3, axis), x, traced, axis),
            lambda: jnp.concatenate([lax.slice_in_dim(x, start, size, 1, axis).conj(), x], axis),
            lambda: jnp.concatenate([x, lax.slice_in_dim(self._other(x, 1), 0, start + 1, 1, axis)], axis),
        ]
        return rng.choice(steps)()

    def _computed(self, x: Array) -> Array:
        other, index = self._other(x, 0.6), lax.broadcasted_iota(np.int32, x.shape, self._some_axis(x))
        steps: list[Callable[[], Array]] = [
            lambda: x * other,
            lambda: x - other * (1 + 2j),
            lambda: x / (other + 1j * self._other(x, 0.6)),
            lambda: x / (1 + (index * index - index).astype(other.dtype)),
            lambda: jnp.where(other > 1, x, -x.conj()),
            lambda: jnp.where((index < 3) | (other < 0.8), 0, x * 0.3),
            lambda: x.real * x.imag + jnp.sqrt(other),
            lambda: jnp.maximum(jnp.abs(x.real), other),
            lambda: x + jnp.square(x) / (jnp.abs(x).max() + 1),
            lambda: x * jnp.exp(1j * other),
            lambda: x * jnp.exp((0.1 - 1j) * jnp.tanh(jnp.abs(x) / x.size)),
            lambda: x * jnp.log(2 + jnp.abs(x)) + jnp.sin(other) * jnp.cos(x.real / x.size),
            lambda: x * lax.rsqrt(other + jnp.abs(x)) + (other + jax.nn.sigmoid(x.real / x.size)) ** other,
            lambda: x + jnp.arctan2(x.real / x.size, other) + jnp.log1p(other) * jnp.expm1(-jnp.abs(x) / x.size),
            lambda: x + jnp.roll(jnp.sin(jnp.resize(self._spare, x.shape).astype(x.dtype)), 1, self._axis),
        ]
        return self._rng.choice(steps)()

    def _other(self, like: Array, share: float) -> Array:
        """Stored in any axis order, and broadcast along all but that share of the axes."""
        order = self._rng.sample(range(like.ndim), like.ndim)
        shape = [like.shape[axis] if self._rng.random() < share else 1 for axis in order]
        stored = jnp.resize(self._spare, shape) if prod(shape) > len(self._spare) else self._spare[-prod(shape) :]
        return jnp.broadcast_to(stored.reshape(shape).transpose(np.argsort(order).tolist()), like.shape)
