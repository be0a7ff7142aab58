"""Steps that pick, place and combine elements at known indices, alone and under `grad` and `vmap`."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from checks.generator import array_steps
from checks.generator.draw import Draw, Step, is_integer, pattern

_LARGEST = 20_000  # elements
_INNER_STEPS = 4  # under a transformation
_PAD_MODES = ["constant", "constant", "wrap", "wrap", "edge", "reflect", "symmetric"]


def _is_wide(x: Array) -> bool:
    return not is_integer(x) and x.real.dtype.itemsize > 2


def _fill(draw: Draw, x: Array) -> Any:
    return draw.rng.choice([0, 0, 0, 2, x.ravel()[-1]])


def _slices(draw: Draw, x: Array, steps: list[int]) -> tuple[slice, ...]:
    slices = [slice(None)] * x.ndim
    for axis in draw.axes(x, 2):
        start, step = draw.rng.choice([0, draw.rng.randrange(x.shape[axis])]), draw.rng.choice(steps)
        limit = draw.rng.choice([x.shape[axis], draw.rng.randint(start + 1, x.shape[axis])])
        slices[axis] = slice(start, limit, step) if step > 0 else slice(limit - 1, start - 1 if start else None, step)
    return tuple(slices)


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def cut(draw: Draw, x: Array) -> Array:
    return x[_slices(draw, x, [1, 1, 1, 1, 2, 3, -1, -2])]


def pad(draw: Draw, x: Array) -> Array:
    margins, mode = [(0, 0)] * x.ndim, draw.rng.choice(_PAD_MODES)
    for axis in draw.axes(x, 2):
        margins[axis] = (draw.rng.randrange(4), draw.rng.randrange(4))
    fill = {"constant_values": _fill(draw, x)} if mode == "constant" and draw.chance(0.6) else {}
    return jnp.pad(x, margins, mode, **fill)


def crop_and_pad(draw: Draw, x: Array) -> Array | None:
    margins, axis = [(0, 0, 0)] * x.ndim, draw.axis(x)
    low, high = draw.rng.randint(-3, 4), draw.rng.randint(-3, 4)
    margins[axis] = (low, high, int(draw.chance(0.1)))
    return lax.pad(x, jnp.asarray(_fill(draw, x), x.dtype), margins) if x.shape[axis] + low + high > 0 else None


def shift(draw: Draw, x: Array) -> Array:
    axes = draw.axes(x, 2)
    if draw.chance(0.4):
        return draw.rng.choice([jnp.flip, jnp.fft.fftshift, jnp.fft.ifftshift])(x, axes)
    return jnp.roll(x, [draw.rng.randint(-3, 3) for _ in axes], axes)


def stencil(draw: Draw, x: Array) -> Array:
    return sum((jnp.roll(x, draw.rng.choice([-2, -1, -1, 1, 1]), draw.axis(x)) * n for n in range(2, 5)), x)


def join(draw: Draw, x: Array) -> Array:
    axis = draw.axis(x)
    alike = [y for y in draw.seen if (y.shape, y.dtype) == (x.shape, x.dtype)]
    sources = [x, x, x * 2, jnp.full_like(x, _fill(draw, x)), *alike]
    ends = (sorted(draw.rng.choices(range(x.shape[axis] + 1), k=2)) for _ in range(draw.rng.randint(1, 3)))
    parts = [x, *(lax.slice_in_dim(draw.rng.choice(sources), start, limit, 1, axis) for start, limit in ends)]
    draw.rng.shuffle(parts)
    return lax.concatenate(parts, axis) if draw.chance(0.8) else jnp.stack(sources[1:4], axis)


def update(draw: Draw, x: Array) -> Array:
    where = _slices(draw, x, [1, 1, 1, 1, 2, -1])
    array = draw.rng.choice([x, x, jnp.zeros_like(x), jnp.full_like(x, 2)])
    values = jnp.flip(x)[where] if array is not x or draw.chance(0.7) else _fill(draw, x)
    return getattr(array.at[where], draw.rng.choice(["set", "set", "add"]))(values)


def window(draw: Draw, x: Array) -> Array:
    """Some starts are clamped."""
    sizes = [draw.rng.choice([n, draw.rng.randint(1, n)]) for n in x.shape]
    reads, writes = ([draw.rng.randint(-1, n) for n in x.shape] for _ in range(2))
    part = lax.dynamic_slice(x, reads, sizes)
    return part if draw.chance(0.4) else lax.dynamic_update_slice(x, part * 2, writes)


def known_indices(draw: Draw, x: Array) -> Array:
    """Runs, or frames. Some lie outside the array."""
    axis, xp = draw.axis(x), draw.rng.choice([np, jnp])
    length, dtype = x.shape[axis], draw.rng.choice(["int32"] * 6 + ["uint32", "int8", "uint8"])
    if draw.chance(0.5):
        width, hop = draw.rng.randint(1, min(length, 6)), draw.rng.randint(1, 4)
        indices = xp.arange(0, length - width + 1 + draw.chance(0.1), hop)[:, None] + xp.arange(width)
        indices = indices.T if draw.chance(0.3) else indices
    else:
        run = draw.rng.choice([1, 1, -1, 2]) * xp.arange(draw.rng.randint(1, length + 2)) + draw.rng.randint(-2, 3)
        indices = draw.rng.choice([run, run % length, run // 2, abs(run)])
    at, mode = _along(axis, indices.astype(dtype)), draw.rng.choice(["clip", "fill"])
    taken = x.at[at].get(mode=mode, fill_value=3)
    return taken if draw.chance(0.6) else draw.rng.choice([x, jnp.zeros_like(x)]).at[at].add(taken, mode=mode)


def batched_windows(draw: Draw, x: Array) -> Array | None:
    """Gathers whose windows are wide, or that have batching axes."""
    length = x.shape[-1]
    if draw.chance(0.5):
        order = jnp.broadcast_to(jnp.arange(length)[:: draw.rng.choice([-1, 1])], x.shape)
        return jnp.take_along_axis(x, order if draw.chance(0.5) else np.indices(x.shape)[-1, ..., ::-1], -1)
    width, starts = draw.rng.randint(1, length), np.arange(0, length, draw.rng.randint(1, 4))
    starts = starts if draw.chance(0.3) else starts[starts + width <= length]
    return jax.vmap(lambda start: lax.dynamic_slice_in_dim(x, start, width, -1), out_axes=draw.axis(x))(starts)


def index_vectors(draw: Draw, x: Array) -> Array | None:
    """The indices differ between devices, and some lie outside the array."""
    count, batch = draw.rng.randint(1, min(3, x.ndim)), draw.rng.choice([(7,), (5, 3), (6, 1), (9, 4)])
    rng = np.random.default_rng(draw.rng.randrange(1 << 30))
    table = lax.optimization_barrier(rng.integers(-2, np.add(x.shape[:count], 1), (*batch, count), np.int32))
    vectors = (table + draw.place() % 2).astype(draw.rng.choice(["int32"] * 4 + ["uint32", "int8"]))
    at, mode = tuple(jnp.moveaxis(vectors, -1, 0)), draw.rng.choice(["clip", "fill"])
    taken = x.at[at].get(mode=mode, fill_value=3)
    combiner = draw.rng.choice(["add", "add", "add" if jnp.iscomplexobj(x) else "max"])
    return taken if draw.chance(0.5) else getattr(x.at[at], combiner)(taken, mode=mode)


def short_sum(draw: Draw, x: Array) -> Array:
    if x.shape[-1] > 8 or draw.chance(0.3):
        weights = np.array([draw.rng.choice([0, 1, 1, 2]) for _ in range(draw.rng.randint(2, 4))] + [3], x.dtype)
        x = x[..., None] * weights + x[..., None]
    axes = draw.rng.choice([(x.ndim - 1,), (x.ndim - 1,), tuple(draw.axes(x, 2))])
    if draw.chance(0.2):
        return x[..., draw.rng.randrange(x.shape[-1])]
    if draw.chance(0.3) and not jnp.iscomplexobj(x):
        return draw.rng.choice([jnp.max, jnp.min])(x, axes, initial=draw.rng.choice([None, 1]))
    return x.sum(axes, x.dtype, keepdims=draw.chance(0.5))


def masked(draw: Draw, x: Array) -> Array:
    """Booleans that are moved about too."""
    axis = draw.axis(x)
    truths = lax.broadcasted_iota("int32", x.shape, axis) % draw.rng.choice([3, 99]) < draw.rng.randint(1, 5)
    truths = jnp.roll(jnp.pad(truths, 1, constant_values=draw.chance(0.5)), 1, axis)[(slice(1, -1),) * x.ndim]
    return jnp.where(truths, x, jnp.asarray(_fill(draw, x), x.dtype))


def fence(draw: Draw, x: Array) -> Array:
    return lax.optimization_barrier(x)


def transform(draw: Draw, x: Array) -> Array | None:
    """Padded, or cut."""
    if not _is_wide(x):
        return None
    axis = draw.axis(x)
    kinds = [jnp.fft.fft, jnp.fft.ifft, jnp.fft.irfft if jnp.iscomplexobj(x) else jnp.fft.rfft]
    length = draw.rng.choice([x.shape[axis] + 1, 2 * x.shape[axis] + 1, max(2, x.shape[axis])])
    y = draw.rng.choice(kinds)(x, length, axis, "ortho")
    return cut(draw, jnp.fft.fftshift(y, axis)) if draw.chance(0.5) else y


def convolve(draw: Draw, x: Array) -> Array | None:
    """Through FFTs. Some wrap around, and some share a spectrum with another transform."""
    if not _is_wide(x):
        return None
    axes, is_real = draw.axes(x, 2), not jnp.iscomplexobj(x) and draw.chance(0.7)
    widths = {axis: draw.rng.randint(1, x.shape[axis]) for axis in axes}
    kernel = jnp.flip(x)[tuple(slice(widths.get(axis)) for axis in range(x.ndim))] / prod(widths.values())
    lengths = [max(2, x.shape[axis] + widths[axis] + draw.rng.choice([-2, -1, -1, 0, 1, 3, 14])) for axis in axes]
    forward, inverse = (jnp.fft.rfftn, jnp.fft.irfftn) if is_real else (jnp.fft.fftn, jnp.fft.ifftn)
    a, b = (forward(y, lengths, axes) for y in (x, kernel))
    if draw.chance(0.2) and x.shape[axes[0]] < lengths[0]:
        margins = [(0, lengths[0] - x.shape[axis] if axis == axes[0] else 0) for axis in range(x.ndim)]
        a = forward(jnp.roll(jnp.pad(x, margins), draw.rng.randint(-3, 3), axes[0]), lengths, axes)
    forms = [a * b, a * b, a * b.conj(), a.conj() * b, a * b - a, -(b * b) + a / 2, a * b * 1j, a * b + 1, a * b.real]
    y = inverse(draw.rng.choice(forms), lengths, axes)
    return y + inverse(a, lengths, axes) if draw.chance(0.1) else y


def intensity(draw: Draw, x: Array) -> Array | None:
    if not _is_wide(x):
        return None
    size = jnp.abs(x if jnp.iscomplexobj(x) else lax.complex(x, jnp.flip(x)))
    return draw.rng.choice([size**2, size**2.0, size * size, jnp.square(size), size**2 + size, size**3]) / 4


def mix_features(draw: Draw, x: Array) -> Array | None:
    """A convolution beside an FFT. Only some are one product."""
    if not _is_wide(x) or not 3 <= x.ndim <= 4:
        return None
    window = draw.rng.choice([(1,) * (x.ndim - 2)] * 2 + [x.shape[2:], tuple(min(2, n) for n in x.shape[2:])])
    weights = pattern(x, 3 * x.shape[1] * prod(window)).reshape(3, -1, *window).astype(x.dtype) * x.ravel()[0]
    strides, margin = [draw.rng.choice([1, 1, 1, 2])] * len(window), [(0, int(draw.chance(0.2)))] * len(window)
    y = lax.conv_general_dilated(x, weights, strides, margin)
    return jnp.fft.fft(y, norm="ortho").real / prod(weights.shape[1:]) ** 0.5


def several(draw: Draw, x: Array, most: int) -> Array:
    """Each step takes the latest value, and may also read earlier ones."""
    steps = {step: weight for step, weight in _STEPS.items() if most > _INNER_STEPS or step not in (gradient, mapped)}
    for _ in range(draw.rng.randint(most // 2, most)):
        result = None
        while result is None or not (0 < result.ndim < 6 and 0 < result.size < _LARGEST):
            result = draw.rng.choices(list(steps), list(steps.values()))[0](draw, x)
        draw.seen.append(x := result)
    return x


def _inner(draw: Draw, x: Array) -> Array:
    return several(replace(draw, seen=[x]), x, _INNER_STEPS)


def gradient(draw: Draw, x: Array) -> Array | None:
    if not _is_wide(x):
        return None
    y, back = jax.vjp(partial(_inner, draw), x)
    return back(y + pattern(y, y.size).reshape(y.shape))[0]


def mapped(draw: Draw, x: Array) -> Array | None:
    if x.ndim < 2:
        return None
    return jax.vmap(partial(_inner, draw), draw.axis(x), draw.rng.choice([0, -1]))(x)


_STEPS: dict[Step, int] = {
    **{cut: 8, pad: 6, crop_and_pad: 3, shift: 5, stencil: 2, join: 4, update: 5, window: 2, masked: 1, fence: 1},
    **{known_indices: 4, batched_windows: 2, index_vectors: 3, short_sum: 4},
    **{transform: 4, convolve: 4, intensity: 2, mix_features: 2, gradient: 8, mapped: 3},
    **{array_steps.transpose: 3, array_steps.reshape: 4, array_steps.vector: 2, array_steps.combine: 2},
    array_steps.broadcast: 1,
}
