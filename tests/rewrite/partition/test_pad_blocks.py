import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import signal
from jax.sharding import NamedSharding, PartitionSpec as P
from support import assert_close, grid, noise, placed

import hlotool
from checks import sharded_programs
from hlotool.xla.hlo import parser, traffic

NAME = "padded blocks"
ROWS, PENCILS = P("z"), P("z", "y")
WEIGHTS = noise((5, 4), "float32")


def stencil(mode, width=2, **options):
    def apply(u):
        padded = jnp.pad(u, width, mode, **options)
        starts = ((0, width), (2 * width, width), (width, 0), (0, 2 * width))
        return sum(k * padded[i : i + u.shape[0], j : j + u.shape[1]] for k, (i, j) in enumerate(starts, 1))

    return apply


def blurred(mode):
    return lambda u: signal.convolve(jnp.pad(u, ((3, 1), (1, 2)), mode), WEIGHTS, "valid", "direct")


def convolved(u, margins, strides=(1, 1), padding="VALID", **options):
    padded = jnp.pad(u, margins, "edge")[None, None]
    return lax.conv_general_dilated(padded, WEIGHTS[None, None], strides, padding, **options)[0, 0]


def gradient_of(function):
    return jax.grad(lambda u: jnp.sin(function(u) / 8).sum())


def fluxes(u):
    walled = jnp.concatenate([-u[:1], u, 2 * u[-1:] - u[-2:-1]])
    return jnp.diff(jnp.tanh(walled[1:]) * walled[:-1], axis=0)


def interrupted(u):
    """The padded array and a strip are both made before the sum, and read after it."""
    padded, edge = jnp.pad(u, ((1, 1), (0, 0)), "edge"), 2 * u[:1]
    scaled = padded[2:] / jnp.abs(padded[2:]).sum()
    return jnp.concatenate([edge, scaled])[:-1] + padded[:-2]


def recurrence(u):
    return lax.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (jnp.tanh(u), u))[1]


FIRING = {
    "edge": (PENCILS, stencil("edge")),
    "a long reflection": (PENCILS, stencil("reflect", 5)),
    "an odd reflection": (ROWS, stencil("symmetric", reflect_type="odd")),
    "two mesh axes on one axis": (P(("y", "z")), stencil("wrap")),
    "a rim that XLA computes": (ROWS, stencil("mean")),
    "a rim from the middle": (ROWS, lambda u: jnp.concatenate([u[30:31], u])[:-1]),
    "a constant": (PENCILS, stencil("constant", constant_values=3)),
    "ghost cells and fluxes": (ROWS, fluxes),
    "a sum in the middle": (ROWS, interrupted),
    "a convolution": (PENCILS, blurred("symmetric")),
    "a stride and zeros": (ROWS, lambda u: convolved(u, ((1, 0), (1, 2)), (2, 1), ((1, 1), (0, 0)))),
    "the gradient of a stencil": (PENCILS, gradient_of(stencil("edge"))),
    "the gradient of a convolution": (PENCILS, gradient_of(blurred("wrap"))),
    "associative_scan": (ROWS, recurrence),
}

NEAR_MISSES = {
    "a halo wider than a block": stencil("edge", 17),
    "a padded array with another reader": lambda u: stencil("edge")(u) + jnp.pad(u, 2, "edge").sum(),
    "a stride that does not divide a block": lambda u: convolved(u, ((3, 3), (1, 2)), (3, 1))[:20],
    "a dilated input": lambda u: convolved(u, ((1, 1), (1, 2)), padding=[(0, 0)] * 2, lhs_dilation=(2, 1))[:64],
    "a convolution with only its own padding": lambda u: signal.convolve(u, WEIGHTS, "same", "direct"),
}


def rewritten(function, u, spec):
    mesh = grid(4, 2)
    x, where = placed(u, mesh, spec), NamedSharding(mesh, spec)
    fired, executable = sharded_programs.localized(lambda u: lax.with_sharding_constraint(function(u), where), x)
    return fired, executable, x


def sent(executable):
    launches = traffic.count(parser.parse(executable.as_text()), executable.memory_analysis(), "cpu").launches
    return [launch.wire for launch in launches if launch.wire]


@pytest.mark.parametrize("case", FIRING)
def test_it_fires_matches_and_sends_only_a_few_rows_at_a_time(case):
    spec, function = FIRING[case]
    u = noise((64, 28), "float32")
    fired, executable, x = rewritten(function, u, spec)
    assert fired == {NAME}
    assert_close(executable(x), jax.jit(function)(u))
    assert max(sent(executable)) <= 5 * u[0].nbytes


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_near_miss(case):
    assert NAME not in rewritten(NEAR_MISSES[case], noise((64, 28), "float32"), ROWS)[0]


@pytest.mark.parametrize("function", [stencil("edge"), blurred("reflect"), recurrence])
def test_rows_that_go_round_the_ring_spread_no_nan(function):
    u = np.array(noise((32, 12), "float32"))
    u[-1, 3], u[0, 9] = np.nan, np.inf
    _, executable, x = rewritten(function, u, ROWS)
    np.testing.assert_allclose(executable(x), jax.jit(function)(u), rtol=1e-4, atol=1e-4)


def test_jit_chooses_it():
    u = noise((512, 384), "float32")
    x, function = placed(u, grid(4, 2), PENCILS), blurred("edge")
    compiled = hlotool.jit(function, out_shardings=x.sharding, cache=False).lower(x).compile()
    assert_close(compiled(x), jax.jit(function)(u))
    assert len(sent(compiled)) == 4
