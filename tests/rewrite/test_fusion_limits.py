"""What the FFT and loop rewrites must leave alone, and how far they reach."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.numpy.fft import fft, fft2, fftshift, ifft, ifft2, ifftshift
from spectral import simplified, transforms
from support import check, noise, plans_on

from hlotool.ir.builder import Builder, parameter
from hlotool.ir.graph import Effect, Kind, Transform
from hlotool.ir.types import ValueType
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_plan
from hlotool.xla.compiling.compiler import new_context

SHAPE = (34, 70)


def barriers(graph):
    return sum(node.name == "stablehlo.optimization_barrier" for node in graph.walk() if node.effect is Effect.BARRIER)


def test_a_loop_with_a_barrier_is_neither_unrolled_nor_emptied():
    def program(x):
        pointwise = lax.fori_loop(0, 4, lambda _, r: lax.optimization_barrier(r / 2 + x), x)
        return lax.fori_loop(0, 4, lambda _, r: r / 2 + fft(lax.optimization_barrier(x)), pointwise)

    result = simplified(program, noise(SHAPE))
    assert not result.log.fired
    assert barriers(result.after) == barriers(result.before) == 2


def test_a_checkpoint_still_computes_its_transform_again():
    def loss(x):
        return jnp.sin(jax.checkpoint(lambda x: jnp.sin(fft(x, norm="ortho").real))(x)).sum()

    result = simplified(jax.value_and_grad(loss), noise(SHAPE, "float32"))
    assert barriers(result.after) == barriers(result.before) > 0
    assert len(transforms(result)) == 3  # forward, again, and backward


def test_a_checkpointed_scan_is_not_unrolled_backwards():
    def loss(x):
        return lax.scan(jax.checkpoint(lambda r, _: (jnp.sin(r) * x, None)), x, length=5)[0].sum()

    result = simplified(jax.grad(loss), noise(SHAPE, "float32"))
    (backward,) = result.nodes(Kind.WHILE)
    assert barriers(backward.regions[1]) == barriers(result.before) > 0


REORDERED = {
    "merge FFTs": lambda x: fft(fft(x), axis=0),
    "cancel FFTs": lambda x: ifft(fft(x)),
    "real FFTs": lambda x: ifft2(fft2(x.real) * x).real,
    "prune": lambda x: fft2(x)[:, :5],
    "fold into copies": lambda x: fftshift(fft(x + x), 1),
    "unroll": lambda x: lax.fori_loop(0, 5, lambda _, r: r * x + 1, x),
    "fuse sum": lambda x: jnp.real(x * jnp.tile(x, (32, 1)).reshape(32, *SHAPE)).sum(),
}


@pytest.mark.parametrize("rewrite", REORDERED)
def test_exact_reorders_no_arithmetic(rewrite):
    exact, free = (plans_on("cpu", exact=exact)[-1] for exact in (True, False))
    assert check(REORDERED[rewrite], noise(SHAPE), using=free).fired(rewrite)
    assert not check(REORDERED[rewrite], noise(SHAPE), using=exact, tolerance=0).log.fired


@pytest.mark.parametrize(
    ("rewrite", "program"),
    [
        ("cancel shifts", lambda x: ifft(ifftshift(-fftshift(fft(x))))),
        ("hoist", lambda x: lax.fori_loop(0, 3, lambda _, r: ifft(r + fft(x)), x)),
    ],
)
def test_exact_still_moves_data(rewrite, program):
    assert check(program, noise(SHAPE), using=plans_on("cpu", exact=True)[-1], tolerance=0).fired(rewrite)


def long_chain(length, link):
    """Ops between a real array's FFT and the real part of its inverse, then a slice: every pass has to look."""
    build, x = Builder(), parameter(ValueType((6, 10), "f32"))
    value = build.fft(build.pointwise("convert", x, element="complex<f32>"), Transform("FFT", (10,)))
    for _ in range(length):
        value = link(build, value)
    value = build.real(build.fft_along(build.fft(value, Transform("IFFT", (10,))), (0,), Transform("IFFT", (6,))))
    return build.finish([x], [build.slice(value, {1: (0, 3, 1)})])


LINKS = {
    "pointwise": lambda build, x: build.pointwise("sine", x),
    "scale": lambda build, x: build.pointwise("multiply", x, build.full(0.999, x.type)),
    "roll": lambda build, x: build.roll(build.pointwise("negate", x), 0, 1),
    "view": lambda build, x: build.reshape(build.transpose(x, (1, 0)), (6, 10)),
}


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_chain_longer_than_pythons_stack_hits_no_recursion_limit(link, platform):
    with new_context():
        graph = apply_plan(long_chain(1100, LINKS[link]), plans_on(platform, 1 << 20)[-1], Log())
    assert [result.shape for result in graph.results] == [(6, 3)]
