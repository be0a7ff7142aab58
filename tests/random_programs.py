"""Seeded random per-device programs, for a 3×2 mesh."""

import random
from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from support import exchange

PEERS = {"z": 3, "y": 2, ("z", "y"): 6}
SHAPES = [(6, 12, 10), (12, 6, 9), (6, 5, 18), (4, 6, 3, 6), (18, 12)]
FORWARD = (jnp.fft.fft, jnp.fft.ifft)
LARGEST = 20_000


class Program:
    """Each step takes the latest value, and may also read earlier ones."""

    def __init__(self, seed):
        self.seed = seed
        self.shape = random.Random(seed).choice(SHAPES)

    def __call__(self, x, other):
        self.rng = random.Random(self.seed)
        self.seen = [other, x]
        for _ in range(self.rng.randint(4, 12)):
            x = self.step(x)
            self.seen.append(x)
        return x, self.rng.choice(self.seen[2:]) if self.rng.random() < 0.3 else None

    def step(self, x):
        steps = [getattr(self, name) for name, weight in WEIGHTS.items() for _ in range(weight)]
        while True:
            result = self.rng.choice(steps)(x)
            if result is not None and result.ndim and 1 < result.size < LARGEST:
                return result

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def transpose(self, x):
        return x.transpose(self.rng.sample(range(x.ndim), x.ndim))

    def reshape(self, x):
        axis, shape = self.axis(x), list(x.shape)
        if self.rng.random() < 0.5 and axis + 1 < x.ndim:
            shape[axis : axis + 2] = [prod(shape[axis : axis + 2])]
        part = self.rng.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
        shape[axis : axis + 1] = [part, -1]
        return x.reshape(shape) if len(shape) <= 5 else x.reshape(x.shape[0], -1)

    def pointwise(self, x):
        return self.rng.choice(
            [
                lambda: x * 0.5 + 1,
                lambda: x / (1 + jnp.abs(x)),
                lambda: x.real,
                lambda: x.astype("complex64"),
                lambda: jnp.conj(x),
                lambda: -x / 3,
                lambda: x * (1 + lax.axis_index(self.rng.choice(["z", "y"]))),
            ]
        )()

    def vector(self, x):
        axis = self.axis(x)
        start = lax.axis_index(self.rng.choice(["z", "y"])) if self.rng.random() < 0.5 else 0
        ramp = jnp.cos(start + jnp.arange(x.shape[axis], dtype="float32"))
        return x * lax.broadcast_in_dim(ramp, x.shape, (axis,))

    def iota(self, x):
        return x + lax.broadcasted_iota("float32", x.shape, self.axis(x)) / max(x.shape)

    def combine(self, x):
        alike = [value for value in self.seen if value.size == x.size]
        return x + 0.5 * self.rng.choice(alike).reshape(x.shape) if alike else None

    def fft(self, x):
        axes = self.rng.sample(range(x.ndim), self.rng.choice([1, 1, 1, min(2, x.ndim)]))
        if any(x.shape[axis] < 2 for axis in axes):
            return None
        kinds = [jnp.fft.fftn, jnp.fft.ifftn, jnp.fft.ifftn]
        transform = self.rng.choice([*kinds, jnp.fft.irfftn if jnp.iscomplexobj(x) else jnp.fft.rfftn])
        return transform(x, axes=axes, norm=self.rng.choice([None, None, "ortho"]))

    def exchange_step(self, x):
        name = self.rng.choice(list(PEERS))
        split, join = self.axis(x), self.axis(x)
        return (name, split, join) if x.shape[split] % PEERS[name] == 0 else None

    def exchange(self, x):
        chosen = self.exchange_step(x)
        return exchange(x, *chosen) if chosen else None

    def there_and_back(self, x):
        if not (chosen := self.exchange_step(x)):
            return None
        name, split, join = chosen
        x = exchange(x, name, split, join)
        inner = self.rng.choice([self.pointwise, self.vector, self.iota, self.combine, self.reverse, self.fft])(x)
        return exchange(inner, name, join, split) if inner is not None and inner.shape == x.shape else None

    def uneven(self, x):
        """Pads an axis that the peers do not divide, as the partitioner does."""
        name, split, join = self.rng.choice(list(PEERS)), self.axis(x), self.axis(x)
        if split == join or x.shape[split] % PEERS[name]:
            return None
        x = exchange(x, name, split, join)
        x = self.rng.choice([self.vector, self.iota])(lax.slice_in_dim(x, 0, x.shape[join] - 1, axis=join))
        return exchange(jnp.pad(x, [(0, int(axis == join)) for axis in range(x.ndim)]), name, join, split)

    def siblings(self, x):
        """Sends variants of a value down one chain, and joins them."""
        variants = [self.rng.choice([self.vector, self.vector, self.iota, lambda same: same])(x) for _ in range(3)]
        steps = self.rng.choices([self.fft, self.fft, self.exchange, self.transpose, self.pointwise], k=3)
        for step in steps:
            state, results = self.rng.getstate(), []
            for variant in variants:
                self.rng.setstate(state)
                results.append(step(variant))
            variants = variants if results[0] is None else results
        a, b, c = variants
        return self.rng.choice([lambda: a + b - c, lambda: 2 * a - b / 3 + x.mean() * c, lambda: jnp.stack(variants)])()

    def filter(self, x):
        axes = self.rng.sample(range(x.ndim), min(2, x.ndim))
        if any(x.shape[axis] < 2 for axis in axes):
            return None
        spectrum = self.rng.choice([self.vector, self.iota, self.combine, lambda same: same])(
            jnp.fft.fftn(x.real, axes=axes)
        )
        return None if spectrum is None else jnp.fft.ifftn(spectrum, axes=axes).real

    def spread_filter(self, x):
        """A real array goes through FFTs and exchanges, meets a multiplier, and comes back."""
        x, way_back = x.real, []
        for axis in self.rng.sample(range(x.ndim), self.rng.randint(1, min(3, x.ndim))):
            norm = self.rng.choice([None, None, "ortho"])
            there, back = self.rng.sample([jnp.fft.fft, jnp.fft.ifft], 2) if self.rng.random() < 0.3 else FORWARD
            x = there(x, axis=axis, norm=norm)
            way_back.append(partial(back, axis=axis, norm=norm))
            name, join = self.rng.choice(list(PEERS)), self.axis(x)
            if x.shape[axis] % PEERS[name] == 0 and self.rng.random() < 0.7:
                x = exchange(x, name, axis, join)
                way_back.append(partial(exchange, axis=name, split=join, join=axis))
        for multiply in self.rng.choices(
            [self.vector, self.iota, self.combine, self.shifted, lambda z: z * (1 + 2j)], k=2
        ):
            x = x if (product := multiply(x)) is None else product
        for step in reversed(way_back):
            x = step(x)
        return x.real

    def shifted(self, x):
        axes = self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim))
        inner = self.rng.choice([self.vector, self.fft, self.iota])(jnp.fft.fftshift(x, axes))
        return jnp.fft.ifftshift(inner, axes) if inner is not None and inner.shape == x.shape else None

    def modes(self, x):
        """Keeps a few frequencies, as Fourier layers and dealiasing do."""
        axes = sorted(self.rng.sample(range(x.ndim), min(2, x.ndim)))
        if any(x.shape[axis] < 5 for axis in axes):
            return None
        spectrum = jnp.fft.rfftn(x.real, axes=axes) if (real := self.rng.random() < 0.5) else jnp.fft.fftn(x, axes=axes)
        kept = jnp.zeros_like(spectrum)
        for _ in range(self.rng.randint(1, 3)):
            corner = {axis: self.rng.choice([slice(2), slice(-1, None), slice(1, 3)]) for axis in axes}
            index = tuple(corner.get(axis, slice(None)) for axis in range(x.ndim))
            kept = kept.at[index].set(self.vector(spectrum[index]))
        return (jnp.fft.irfftn if real else jnp.fft.ifftn)(kept, axes=axes)

    def dealias(self, x):
        """Zeroes the high frequencies, spelled in one of several ways."""
        axes = sorted(self.rng.sample(range(x.ndim), min(2, x.ndim)))
        if any(x.shape[axis] < 5 for axis in axes):
            return None
        spectrum = jnp.fft.fftn(x, axes=axes, norm="ortho")
        if self.rng.random() < 0.3:
            spectrum = spectrum * jnp.log(jnp.abs(spectrum) + self.rng.choice([1, 2]))
        for axis in axes:
            length = x.shape[axis]
            fftfreq = self.rng.choice([jnp.fft.fftfreq, np.fft.fftfreq])
            low = (abs(fftfreq(length)) < self.rng.choice([0.21, 0.3])).reshape(-1, *[1] * (x.ndim - axis - 1))
            high = (*[slice(None)] * axis, slice(length // 3, length - length // 3 + 1))
            spectrum = self.rng.choice([spectrum * low, jnp.where(low, spectrum, 0), spectrum.at[high].set(0)])
        result = jnp.fft.ifftn(spectrum, axes=axes, norm="ortho")
        return result if jnp.iscomplexobj(x) else result.real

    def by_axis(self, x):
        transform, norm = self.rng.choice(FORWARD), self.rng.choice([None, "ortho", "forward"])
        for axis in self.rng.sample(range(x.ndim), min(3, x.ndim)):
            x = transform(x, axis=axis, norm=norm)
        return x

    def centred(self, x):
        """A shift or a scale on one side of an FFT, and a kernel on the other."""
        axes = range(self.axis(x), x.ndim)[-3:]
        rider = self.rng.choice([jnp.fft.fftshift, jnp.fft.ifftshift, lambda v: v / 3])
        before, after = self.rng.sample([rider, self.vector], 2)
        transform = self.rng.choice([jnp.fft.fftn, jnp.fft.ifftn])
        return after(transform(before(lax.optimization_barrier(x)), axes=axes))

    def undone(self, x):
        axes = self.rng.sample(range(x.ndim), min(2, x.ndim))
        if any(x.shape[axis] < 2 for axis in axes):
            return None
        there, back = self.rng.sample(
            [jnp.fft.rfftn, jnp.fft.irfftn] if self.rng.random() < 0.5 else [jnp.fft.fftn, jnp.fft.ifftn], 2
        )
        norm = self.rng.choice([None, "ortho"])
        middle = there(x.real if there is jnp.fft.rfftn else x, axes=axes, norm=norm)
        return back(middle * self.rng.choice([1, 0.5]), axes=axes[self.rng.randrange(len(axes)) :], norm=norm)

    def iterate(self, x):
        trips, axis = self.rng.choice([3, 8, 37]), self.axis(x)
        fixed = self.rng.choice([lambda: x, lambda: jnp.fft.fft(x, axis=axis).real])
        return lax.fori_loop(1, 1 + trips, lambda index, carry: carry / 2 + fixed() / index, x)

    def scan(self, x):
        def body(carry, row):
            carry = carry / 2 + x * row.mean() if heavy else carry / 2 + x * row[0]
            return carry, carry * row[-1]

        heavy, rows = self.rng.random() < 0.3, jnp.cos(jnp.arange(self.rng.choice([2, 5, 35]) * 2.0)).reshape(-1, 2)
        last, every = lax.scan(body, x, rows, reverse=self.rng.random() < 0.5)
        return last + every[1]

    def energy(self, x):
        flat = x.reshape(self.rng.choice([1, x.shape[0]]), -1)
        rows = flat * jnp.conj(flat + 1j)
        return x + self.rng.choice([rows, rows.real]).mean() / (1 + jnp.abs(x).max())

    def reduce(self, x):
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, min(2, x.ndim))))
        keepdims = self.rng.random() < 0.5
        return x.mean(axes, keepdims=keepdims) if self.rng.random() < 0.7 else x.real.max(axes, keepdims=keepdims)

    def dot(self, x):
        axis = self.axis(x)
        if x.ndim > 2 and self.rng.random() < 0.3:
            batch = (axis + 1) % x.ndim
            return lax.dot_general(x, x, (((axis,), (axis,)), ((batch,), (batch,)))) / (1 + jnp.abs(x).max() ** 2)
        weights = jnp.sin(jnp.arange(x.shape[axis] * 6.0)).reshape(6, -1)
        return jnp.tensordot(x, weights, (axis, 1))

    def slice(self, x):
        axis = self.axis(x)
        start = self.rng.randrange(1 + x.shape[axis] // 2)
        return (
            lax.slice_in_dim(
                x,
                start,
                x.shape[axis] - self.rng.randrange(2) * (start == 0),
                self.rng.choice([1, 1, 2]),
                axis,
            )
            if x.shape[axis] > 2
            else None
        )

    def window(self, x):
        axis = self.axis(x)
        window = lax.dynamic_slice_in_dim(x, lax.axis_index("y"), (x.shape[axis] + 1) // 2, axis)
        return window if self.rng.random() < 0.5 else lax.dynamic_update_slice_in_dim(x, jnp.ones_like(window), 1, axis)

    def pad(self, x):
        margins = [(0, 0, 0)] * x.ndim
        margins[self.axis(x)] = self.rng.choice([(0, 6, 0), (1, 2, 0), (0, 0, 1), (-1, 3, 0)])
        return lax.pad(x, jnp.asarray(self.rng.choice([0, 0, 1.5]), x.dtype), margins)

    def concatenate(self, x):
        return jnp.concatenate([x, x * 2], self.axis(x))

    def reverse(self, x):
        return jnp.flip(x, self.axis(x)) if self.rng.random() < 0.5 else jnp.fft.fftshift(x, self.axis(x))

    def broadcast(self, x):
        return jnp.repeat(jnp.expand_dims(x, axis := self.axis(x)), 2, axis) if x.ndim < 4 else None

    def loop(self, x):
        axis, chosen = self.axis(x), self.exchange_step(x)
        heavy = self.rng.random() < 0.7

        def body(index, carry):
            if heavy:
                carry = jnp.fft.ifft(carry, axis=axis, norm="ortho")
                carry = exchange(carry, chosen[0], chosen[1], chosen[1]) if chosen else carry
            return (carry + x * index) / 2

        return lax.fori_loop(0, self.rng.choice([2, 3]), body, x.astype("complex64"))

    def fence(self, x):
        return self.rng.choice([lambda: lax.optimization_barrier(x), lambda: x + lax.pmean(x, "y")])()

    def branch(self, x):
        axis = self.axis(x)
        x = x.astype("complex64")
        return lax.cond(lax.axis_index("z") == 1, lambda v: jnp.fft.ifft(v, axis=axis), jax.nn.identity, x)


WEIGHTS = {
    **dict.fromkeys(["broadcast", "loop", "fence", "branch", "filter", "scan"], 1),
    **dict.fromkeys(["iota", "combine", "reduce", "dot", "slice", "window", "pad", "concatenate", "reverse"], 2),
    **dict.fromkeys(["shifted", "modes", "dealias", "by_axis", "centred", "undone", "uneven", "iterate", "energy"], 2),
    **dict.fromkeys(["reshape", "vector", "there_and_back", "siblings"], 3),
    **dict.fromkeys(["transpose", "pointwise", "spread_filter"], 4),
    **dict.fromkeys(["fft", "exchange"], 9),
}
