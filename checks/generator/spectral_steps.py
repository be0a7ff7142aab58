"""FFTs of all four kinds, alone and as solvers arrange them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from checks.generator.array_steps import combine, iota, pointwise, transpose, vector
from checks.generator.collective_steps import exchange, exchanged
from checks.generator.draw import Draw, Step, divided, is_integer, listed, same

Transform = Callable[..., Array]


def _long_axes(draw: Draw, x: Array, most: int, shortest: int = 2) -> list[int]:
    return [axis for axis in draw.axes(x, most) if x.shape[axis] >= shortest]


def _norm(draw: Draw) -> str | None:
    return draw.rng.choice([None, None, "ortho", "forward"])


@listed(8)
def fft(draw: Draw, x: Array) -> Array | None:
    if not (axes := _long_axes(draw, x, draw.rng.choice([1, 2, 3]))):
        return None
    if draw.chance(0.7):
        return draw.rng.choice([jnp.fft.fftn, jnp.fft.ifftn, jnp.fft.ifftn])(x, axes=axes, norm=_norm(draw))
    if not jnp.iscomplexobj(x):
        return jnp.fft.rfftn(x, axes=axes, norm=_norm(draw))
    lengths = [x.shape[axis] for axis in axes]
    lengths[-1] = 2 * lengths[-1] - draw.rng.randint(1, 2)
    return jnp.fft.irfftn(x, lengths, axes, _norm(draw))


@listed(3, needs_peers=True)
def pencil_turn(draw: Draw, x: Array) -> Array:
    """One stage of a distributed transform."""
    name, transform = draw.mesh_axes(), draw.rng.choice([jnp.fft.fft, jnp.fft.ifft])
    spectrum = transform(x, draw.peers[name] * draw.rng.choice([3, 4, 6, 8]))
    return transform(draw.one_of(exchanged(spectrum, name, x.ndim - 1, draw.axis(x)), transpose))


@listed(3, any_type=True)
def siblings(draw: Draw, x: Array) -> Array:
    """Sends variants of a value down one chain, and joins them."""
    variants = [draw.one_of(x, vector, vector, iota, same) for _ in range(3)]
    steps: list[Step] = [exchange, transpose, pointwise]
    steps += [] if is_integer(x) or x.dtype.itemsize == 2 else [fft, fft]
    for step in draw.rng.choices(steps, k=draw.rng.randint(1, 3)):
        state = draw.rng.getstate()
        for index, variant in enumerate(variants):
            draw.rng.setstate(state)
            variants[index] = draw.one_of(variant, step)
    a, b, c = variants
    forms = [lambda: a + b - c, lambda: 2 * a - divided(b, 3) + c.ravel()[0] * c, lambda: jnp.stack(variants)]
    return draw.rng.choice(forms)()


@listed(2)
def real_filter(draw: Draw, x: Array) -> Array | None:
    if not (axes := _long_axes(draw, x, 3)):
        return None
    spectrum = draw.one_of(jnp.fft.fftn(x.real, axes=axes), vector, iota, combine, same)
    return spectrum if draw.chance(0.2) else jnp.fft.ifftn(spectrum, axes=axes).real


@listed(3)
def spread_filter(draw: Draw, x: Array) -> Array:
    """A real array goes through FFTs and exchanges, meets a multiplier, and comes back."""
    x = x.real
    way_back: list[Transform] = []
    for axis in draw.axes(x, 3):
        norm = _norm(draw)
        there, back = (jnp.fft.ifft, jnp.fft.fft) if draw.chance(0.15) else (jnp.fft.fft, jnp.fft.ifft)
        x = there(x, axis=axis, norm=norm)
        way_back.append(partial(back, axis=axis, norm=norm))
        if draw.peers and x.shape[axis] % draw.peers[name := draw.mesh_axes()] == 0 and draw.chance(0.7):
            x = exchanged(x, name, axis, join := draw.axis(x))
            way_back.append(partial(exchanged, name=name, split=join, join=axis))
    for _ in range(2):
        x = draw.one_of(x, vector, iota, combine, _shifted_weights, lambda draw, z: z * (1 + 2j))
    for step in reversed(way_back):
        x = step(x)
    return x.real


def _shifted_weights(draw: Draw, x: Array) -> Array:
    axes = draw.axes(x, x.ndim)
    return jnp.fft.ifftshift(draw.one_of(jnp.fft.fftshift(x, axes), vector, iota), axes)


@listed(2)
def shifted(draw: Draw, x: Array) -> Array:
    axes = draw.axes(x, x.ndim)
    inner = draw.one_of(jnp.fft.fftshift(draw.one_of(x, same, fft), axes), vector, fft, iota)
    return draw.rng.choice([jnp.fft.ifftshift, jnp.fft.ifftshift, jnp.fft.fftshift])(inner, axes)


@listed(2)
def modes(draw: Draw, x: Array) -> Array | None:
    """Keeps a few frequencies, as Fourier layers do."""
    if not (axes := sorted(_long_axes(draw, x, 2, shortest=5))):
        return None
    real = draw.chance(0.5)
    spectrum = jnp.fft.rfftn(x.real, axes=axes) if real else jnp.fft.fftn(x, axes=axes)
    kept = jnp.zeros_like(spectrum)
    for _ in range(draw.rng.randint(1, 3)):
        corner = {axis: draw.rng.choice([slice(2), slice(-1, None), slice(1, 3)]) for axis in axes}
        index = tuple(corner.get(axis, slice(None)) for axis in range(x.ndim))
        kept = kept.at[index].set(vector(draw, spectrum[index]))
    return (jnp.fft.irfftn if real else jnp.fft.ifftn)(kept, axes=axes)


@listed(2)
def dealias(draw: Draw, x: Array) -> Array | None:
    """Zeroes the high frequencies, spelled in one of several ways."""
    if not (axes := sorted(_long_axes(draw, x, 2, shortest=5))):
        return None
    spectrum = jnp.fft.fftn(x, axes=axes, norm="ortho")
    if draw.chance(0.3):
        spectrum = spectrum * jnp.log(jnp.abs(spectrum) + draw.rng.choice([1, 2]))
    for axis in axes:
        length, library = x.shape[axis], draw.rng.choice([jnp, np])
        low = (abs(library.fft.fftfreq(length)) < draw.rng.choice([0.21, 0.31])).reshape(-1, *[1] * (x.ndim - axis - 1))
        high: Any = (*[slice(None)] * axis, slice(length // 3, length - length // 3 + 1))
        spelling = draw.rng.choice(["product", "where", "set"])
        if spelling == "set":
            spectrum = spectrum.at[high].set(0)
        else:
            spectrum = spectrum * low if spelling == "product" else jnp.where(low, spectrum, 0)
    result = jnp.fft.ifftn(spectrum, axes=axes, norm="ortho")
    return result if jnp.iscomplexobj(x) else result.real


@listed(2)
def by_axis(draw: Draw, x: Array) -> Array:
    transform, norm = draw.rng.choice([jnp.fft.fft, jnp.fft.ifft]), _norm(draw)
    for axis in draw.rng.sample(range(x.ndim), min(3, x.ndim)):
        x = transform(x, axis=axis, norm=norm)
    return x


@listed(2)
def centred(draw: Draw, x: Array) -> Array:
    """A shift or a scale on one side of an FFT, and a kernel on the other."""
    axes = range(draw.axis(x), x.ndim)[-3:]
    rider = draw.rng.choice([jnp.fft.fftshift, jnp.fft.ifftshift, lambda value: value / 3])
    sides: list[Any] = [rider, partial(vector, draw)]
    before, after = draw.rng.sample(sides, 2)
    transform = draw.rng.choice([jnp.fft.fftn, jnp.fft.ifftn])
    return after(transform(before(lax.optimization_barrier(x)), axes=axes))


@listed(2)
def undone(draw: Draw, x: Array) -> Array | None:
    if not (axes := _long_axes(draw, x, 2, shortest=3)):
        return None
    pair: list[Transform] = [jnp.fft.rfftn, jnp.fft.irfftn] if draw.chance(0.5) else [jnp.fft.fftn, jnp.fft.ifftn]
    (there, back), norm = draw.rng.sample(pair, 2), _norm(draw)
    middle = there(x.real if there is jnp.fft.rfftn else x, axes=axes, norm=norm)
    return back(middle * draw.rng.choice([1, 0.5]), axes=axes[draw.rng.randrange(len(axes)) :], norm=norm)
