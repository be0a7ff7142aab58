"""Views, pointwise ops, reductions, products, slices and pads."""

from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from checks.generator.draw import Draw, as_complex, divided, is_integer, listed, pattern


@listed(4, any_type=True)
def transpose(draw: Draw, x: Array) -> Array:
    return x.transpose(draw.rng.sample(range(x.ndim), x.ndim))


@listed(3, any_type=True)
def reshape(draw: Draw, x: Array) -> Array:
    axis, shape = draw.axis(x), list(x.shape)
    if draw.chance(0.5) and axis + 1 < x.ndim:
        shape[axis : axis + 2] = [prod(shape[axis : axis + 2])]
    part = draw.rng.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
    shape[axis : axis + 1] = [part, -1]
    return x.reshape(shape) if len(shape) <= 5 else x.reshape(x.shape[0], -1)


@listed(4, any_type=True)
def pointwise(draw: Draw, x: Array) -> Array:
    """Floats meet only continuous functions, so that rounding stays small."""
    forms = [lambda: divided(x, 2) + 1, lambda: divided(-x, 3), lambda: x * (1 + draw.place()).astype(x.dtype)]
    if is_integer(x):
        other = draw.rng.choice(["int8", "uint8", "int16", "int32", "uint32"])
        forms += [lambda: x.astype("int4").astype(x.dtype)]
        forms += [lambda: x ^ (x >> 2), lambda: ~x & 0x55, lambda: x * x, lambda: x % 7, lambda: x.astype(other)]
    else:
        forms += [lambda: x / (1 + jnp.abs(x)), lambda: x.real, lambda: jnp.conj(x)]
        forms += [lambda: jnp.where(x.real > 0, x.real, x.real / 4)]
        forms += [lambda: as_complex(x)] * (x.dtype.itemsize > 2)
    return draw.rng.choice(forms)()


@listed(3, any_type=True)
def vector(draw: Draw, x: Array) -> Array:
    axis = draw.axis(x)
    factors = pattern(x, x.shape[axis], draw.place() if draw.chance(0.5) else 0)
    return x * lax.broadcast_in_dim(factors, x.shape, (axis,))


@listed(2, any_type=True)
def iota(draw: Draw, x: Array) -> Array:
    index = lax.broadcasted_iota(x.real.dtype, x.shape, draw.axis(x))
    return x + (index if is_integer(x) else index / max(x.shape))


@listed(2, any_type=True)
def combine(draw: Draw, x: Array) -> Array | None:
    alike = [value for value in draw.seen if value.size == x.size and (value.dtype == x.dtype or not is_integer(x))]
    return x + divided(draw.rng.choice(alike).reshape(x.shape), 2) if alike else None


@listed(2, any_type=True)
def reduce(draw: Draw, x: Array) -> Array:
    axes, keepdims = tuple(draw.axes(x, 2)), draw.chance(0.5)
    if draw.chance(0.3):
        return draw.rng.choice([jnp.max, jnp.min])(x.real, axes, keepdims=keepdims)
    return x.sum(axes, x.dtype, keepdims=keepdims) if is_integer(x) else x.mean(axes, keepdims=keepdims)


@listed(2, any_type=True)
def dot(draw: Draw, x: Array) -> Array:
    axis = draw.axis(x)
    if x.ndim > 2 and draw.chance(0.3):
        batch = (axis + 1) % x.ndim
        unit = x if is_integer(x) else x / (1 + jnp.abs(x).max())
        return lax.dot_general(x, unit, (((axis,), (axis,)), ((batch,), (batch,))))
    return jnp.tensordot(x, pattern(x, 6 * x.shape[axis]).reshape(6, -1), (axis, 1))


@listed(2, any_type=True)
def along_axis(draw: Draw, x: Array) -> Array:
    axis = draw.axis(x)
    forms = [lambda: jnp.sort(x.real, axis), lambda: lax.cummax(x.real, axis, reverse=draw.chance(0.5))]
    window = [1 + (other == axis) for other in range(x.ndim)]
    forms += [lambda: lax.reduce_window(x, np.zeros((), x.dtype), lax.add, window, window, "SAME")]
    forms += [lambda: lax.cumsum(x, axis, reverse=draw.chance(0.5))] * (is_integer(x) or x.dtype.itemsize > 2)
    return draw.rng.choice(forms)()


@listed(2, any_type=True)
def cut(draw: Draw, x: Array) -> Array | None:
    axis = draw.axis(x)
    start = draw.rng.randrange(1 + x.shape[axis] // 2)
    limit = x.shape[axis] - draw.rng.randrange(2) * (start == 0)
    return lax.slice_in_dim(x, start, limit, draw.rng.choice([1, 1, 2]), axis) if x.shape[axis] > 2 else None


@listed(2, any_type=True)
def window(draw: Draw, x: Array) -> Array:
    """Some devices ask for a start that is clamped."""
    axis = draw.axis(x)
    part = lax.dynamic_slice_in_dim(x, draw.place(), (x.shape[axis] + 1) // 2, axis)
    return part if draw.chance(0.5) else lax.dynamic_update_slice_in_dim(x, jnp.ones_like(part), draw.place(), axis)


@listed(2, any_type=True)
def pad(draw: Draw, x: Array) -> Array:
    margins = [(0, 0, 0)] * x.ndim
    margins[draw.axis(x)] = draw.rng.choice([(0, 6, 0), (1, 2, 0), (0, 0, 1), (-1, 3, 0)])
    return lax.pad(x, jnp.asarray(draw.rng.choice([0, 0, 2]), x.dtype), margins)


@listed(2, any_type=True)
def concatenate(draw: Draw, x: Array) -> Array:
    return jnp.concatenate([x, x * 2], draw.axis(x))


@listed(2, any_type=True)
def reverse(draw: Draw, x: Array) -> Array:
    axis = draw.axis(x)
    return jnp.flip(x, axis) if draw.chance(0.5) else jnp.roll(x, draw.rng.randint(-3, 4), axis)


@listed(1, any_type=True)
def broadcast(draw: Draw, x: Array) -> Array | None:
    axis = draw.axis(x)
    return jnp.repeat(jnp.expand_dims(x, axis), 2, axis) if x.ndim < 4 else None


@listed(2)
def energy(draw: Draw, x: Array) -> Array:
    flat = x.reshape(draw.rng.choice([1, x.shape[0]]), -1)
    rows = flat * jnp.conj(flat + 1j)
    return x + draw.rng.choice([rows, rows.real]).mean() / (1 + jnp.abs(x).max())
