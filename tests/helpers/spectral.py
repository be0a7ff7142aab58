"""What the tests of FFT and loop rewrites share."""

from functools import partial

import jax.numpy as jnp
from support import check, check_per_device, exchange, plan_with

from hlotool.ir.graph import Kind
from hlotool.rewrite.passes import apply_plan

SIMPLIFY = plan_with(simplify=True)
simplified = partial(check, using=SIMPLIFY)
simplified_per_device = partial(check_per_device, using=SIMPLIFY)


def pinned(pins, plan=SIMPLIFY):
    def apply(graph, log):
        log.pins = pins
        return apply_plan(graph, plan, log)

    return apply


def transforms(result):
    """The type and the sorted lengths of each FFT, in program order."""
    return [(node.transform.type, *sorted(node.transform.lengths)) for node in result.nodes(Kind.FFT)]


def transformed_elements(graph):
    return sum(node.operands[0].type.size * len(node.axes) for node in graph.walk() if node.kind is Kind.FFT)


def sent_before(result):
    return sum(node.type.size for node in result.before.walk() if node.kind is Kind.EXCHANGE)


def slab_fft(x):
    """Axis 0 is spread over z. In the result, axis 1 is."""
    return jnp.fft.fft(exchange(jnp.fft.fft2(x), "z", 1, 0), axis=0)


def slab_ifft(x):
    return jnp.fft.ifft2(exchange(jnp.fft.ifft(x, axis=0), "z", 0, 1))


def pencil_fft(x):
    """Axes 0 and 1 are spread over z and y. In the result, axes 1 and 2 are."""
    x = exchange(jnp.fft.fft(x, axis=2), "y", 2, 1)
    return jnp.fft.fft(exchange(jnp.fft.fft(x, axis=1), "z", 1, 0), axis=0)


def pencil_ifft(x):
    x = exchange(jnp.fft.ifft(x, axis=0), "z", 0, 1)
    return jnp.fft.ifft(exchange(jnp.fft.ifft(x, axis=1), "y", 1, 2), axis=2)
