"""Loops, branches, barriers and effects."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import io_callback

from checks.generator.collective_steps import exchanged, route
from checks.generator.draw import Draw, as_complex, divided, is_integer, listed, pattern


@listed(2, any_type=True)
def iterate(draw: Draw, x: Array) -> Array:
    trips, axis, stride = draw.rng.choice([3, 8, 37]), draw.axis(x), draw.rng.choice([1, 1, 2])
    transforms = not is_integer(x) and x.dtype.itemsize > 2 and draw.chance(0.5)

    def body(state: tuple[Array, Array]) -> tuple[Array, Array]:
        index, carry = state
        fixed = jnp.fft.fft(x, axis=axis).real if transforms else x
        return index + stride, divided(carry, 2) + divided(fixed, index.astype(x.real.dtype))

    goes_on = lax.le if draw.chance(0.1) else lax.lt
    return lax.while_loop(lambda state: goes_on(state[0], jnp.int32(trips)), body, (jnp.int32(1), x))[1]


@listed(1, any_type=True)
def scan(draw: Draw, x: Array) -> Array:
    reads_neighbour, rows = draw.chance(0.2), pattern(x, draw.rng.choice([2, 5, 35]))

    def body(carry: Array, row: Array) -> tuple[Array, Array]:
        carry = divided(carry, 2) + (x.ravel()[0] if reads_neighbour else x) * row
        return carry, carry * row

    last, every = lax.scan(body, x, rows, reverse=draw.chance(0.5))
    return last + every[1]


@listed(2)
def solver_loop(draw: Draw, x: Array) -> Array:
    axis, chosen, invariant = draw.axis(x), route(draw, x), draw.chance(0.5)

    def sent(value: Array) -> Array:
        return exchanged(value, chosen[0], chosen[1], chosen[1]) if chosen else value

    def body(index: Array, carry: Array) -> Array:
        carry = sent(jnp.fft.ifft(carry, axis=axis, norm="ortho"))
        return (carry + (sent(x) if invariant else x) * index) / 2

    return lax.fori_loop(0, draw.rng.choice([0, 1, 2, 3, 3]), body, as_complex(x))


@listed(1)
def branch(draw: Draw, x: Array) -> Array:
    axis = draw.axis(x)
    return lax.cond(draw.place() == 1, lambda z: jnp.fft.ifft(z, axis=axis), jax.nn.identity, as_complex(x))


@listed(1, needs_peers=True)
def some_groups(draw: Draw, x: Array) -> Array | None:
    """The devices along one mesh axis exchange in a branch or loop that those along another do not share."""
    if "y" not in draw.peers or x.shape[0] % draw.peers["z"]:
        return None
    x, turn = x.real, lax.axis_index("y")

    def smooth(value: Array) -> Array:
        spectrum = exchanged(jnp.fft.fft(value, axis=0, norm="ortho"), "z", 0, x.ndim - 1)
        spectrum = spectrum * pattern(x, spectrum.shape[-1], lax.axis_index("z"))
        return jnp.fft.ifft(exchanged(spectrum, "z", x.ndim - 1, 0), axis=0, norm="ortho").real

    if draw.chance(0.5):
        return lax.cond(turn == 1, smooth, jax.nn.identity, x)
    return lax.fori_loop(0, turn + 1, lambda _, value: smooth(value), x)


@listed(1, any_type=True)
def barrier(draw: Draw, x: Array) -> Array:
    return lax.optimization_barrier(x)


@listed(1, any_type=True)
def callback(draw: Draw, x: Array) -> Array | None:
    """JAX keeps callbacks in order only on one device."""
    if draw.mesh is not None:
        return None
    heard, number, ordered = draw.heard, len(draw.seen), not draw.peers

    def listen(value: Array, *places: Array) -> None:
        heard.append(((number, *map(int, places)), np.array(value)))

    if draw.chance(0.3):
        return jax.pure_callback(lambda value: np.asarray(value)[::-1], jax.ShapeDtypeStruct(x.shape, x.dtype), x)
    if ordered:
        io_callback(listen, None, x, ordered=True)
    else:
        jax.debug.callback(listen, x, *map(lax.axis_index, draw.peers))
    return x
