"""Long chains of one op on data near the limits of its type, with a link in between that a rewrite can remove."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from checks.generator.collective_steps import exchanged, route
from checks.generator.draw import Draw, as_complex, pattern

Op = Callable[[Array], Array]


def chain(draw: Draw, x: Array) -> Array:
    """The values stay within the range, but the product of all the factors does not. The result is of the size of x."""
    repeats, axis, chosen = draw.rng.randint(6, 14), draw.axis(x), route(draw, x)
    octaves = draw.rng.uniform(0.55, 0.8) * jnp.finfo(x.dtype).maxexp * draw.rng.choice([1, -1])
    factor, dtype = 2.0 ** (2 * octaves / repeats), x.real.dtype
    weights = 1 + pattern(x, x.size).reshape(x.shape) / 8
    if draw.chance(0.3):
        x = as_complex(x)
        weights = weights * (1 + 0.25j) if draw.chance(0.5) else weights
    x, divisor = lax.optimization_barrier((x * jnp.asarray(2.0**octaves, dtype), weights * jnp.asarray(factor, dtype)))
    table = ((1 + np.cos(np.arange(x.size)).reshape(x.shape) / 8) / factor).astype(x.dtype)
    op: Op = draw.rng.choice([lambda y: y / divisor, lambda y: y / divisor, lambda y: y * table, lambda y: y / factor])

    def sent(y: Array) -> Array:
        return exchanged(y, chosen[0], chosen[1], chosen[1]) if chosen else y

    links: list[Op] = [lambda y: jnp.fft.ifft(op(jnp.fft.fft(y, axis=axis)), axis=axis)]
    links += [lambda y: sent(op(sent(y)))] * bool(chosen)
    if draw.chance(0.4):
        x = lax.fori_loop(0, repeats, lambda _, y: op(y), x)
    else:
        link = draw.rng.choice(links)
        for _ in range(repeats):
            x = link(x)
    return lax.optimization_barrier(x) * jnp.asarray(2.0**octaves, dtype)
