"""Passes see through ops that are declared by one table entry."""

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo
from support import TINY_CACHE, check_per_device, exchange, grid, noise, parsed, plan_with, rewrite_module, run_module

from hlotool.ir import table
from hlotool.ir.graph import Kind

SIMPLIFY = plan_with(simplify=True)


def as_stablehlo(write):
    """On the CPU, JAX itself calls LAPACK for these."""
    primitive = jax.extend.core.Primitive("as_stablehlo")
    primitive.def_abstract_eval(lambda *operands: operands[-1])
    mlir.register_lowering(primitive, lambda context, *operands: [write(*operands)])
    return primitive.bind


def well_conditioned(x):
    square = x[..., : x.shape[-2]]
    return square + square.mT + 20 * jnp.eye(x.shape[-2])


solve = as_stablehlo(
    lambda a, b: stablehlo.triangular_solve(a, b, True, True, False, stablehlo.TransposeAttr.get("NO_TRANSPOSE"))
)
cholesky = as_stablehlo(lambda a: stablehlo.cholesky(a, lower=True))

# Each acts along the last one or two of four axes.
OPS = {
    "sort": lambda x: jnp.sort(x, 2),
    "cumsum": lambda x: jnp.cumsum(x, 2),
    "reversed cummax": lambda x: lax.cummax(x, 3, reverse=True),
    "dilated window": lambda x: lax.reduce_window(
        x, 0.0, lax.add, (1, 1, 2, 3), (1, 1, 2, 1), ((0, 0), (0, 0), (1, 0), (-1, 2)), (1, 1, 1, 2), (1, 1, 2, 1)
    ),
    "triangular solve": lambda x: solve(well_conditioned(x), x),
}
SHAPE = (3, 10, 5, 7)


def between_exchanges(op, shape=SHAPE, using=SIMPLIFY, **options):
    return check_per_device(lambda x: exchange(op(exchange(x))), shape, dtype="float32", using=using, **options)


@pytest.mark.parametrize("op", OPS)
def test_exchanges_cancel_across_it(op):
    rewritten = between_exchanges(OPS[op])
    assert (rewritten.count(Kind.DECLARED), rewritten.count(Kind.EXCHANGE)) == (1, 0)


NEAR_MISSES = {
    "sort along the exchanged axis": lambda x: jnp.sort(x, 0),
    "cumsum along the exchanged axis": lambda x: jnp.cumsum(x, 0),
    "window that only shifts the exchanged axis": lambda x: lax.reduce_window(
        x, 0.0, lax.add, (1, 1, 2, 1), (1,) * 4, ((1, -1), (0, 0), (0, 0), (0, 0))
    ),
    "unstable sort": lambda x: jnp.sort(x, 2, stable=False),
    "sort with two results": lambda x: lax.sort((x, x * x), 2)[1],
    "initial value that may not repeat": lambda x: lax.reduce_window(x, 1.5, lax.add, (1, 1, 2, 1), (1,) * 4, "SAME"),
    "initial value that differs by device": lambda x: lax.reduce_window(
        x, lax.axis_index("z") * 0.5, lax.max, (1, 1, 2, 1), (1,) * 4, "SAME"
    ),
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_exchanges_stay_around_a_near_miss(case):
    assert between_exchanges(NEAR_MISSES[case], tolerance=0).count(Kind.EXCHANGE) == 2


@pytest.mark.parametrize("op", OPS)
def test_it_takes_the_axis_order_of_the_exchanges_around_it(op):
    def body(x):
        return exchange(OPS[op](exchange(x, "z", 0, 1)), "y", 1, 0)

    rewritten = check_per_device(body, (12, 2, 5, 7), dtype="float32")
    (before,) = (node for node in rewritten.before.walk() if node.kind is Kind.DECLARED)
    (after,) = rewritten.nodes(Kind.DECLARED)
    assert after.shape != before.shape and after.type.size == before.type.size


def test_sums_keep_their_axis_order_when_exact():
    def body(x):
        return exchange(OPS["dilated window"](exchange(x, "z", 0, 1)), "y", 1, 0)

    rewritten = check_per_device(body, (12, 2, 5, 7), dtype="float32", using=plan_with(exact=True), tolerance=0)
    assert [node.shape[:2] for node in rewritten.nodes(Kind.DECLARED)] == [(4, 6)]


def test_a_sort_between_ffts_is_tiled_with_them():
    def body(x):
        return jnp.fft.rfft(jnp.sort(jnp.fft.irfft(x), 1))

    rewritten = check_per_device(body, (23, 5, 7), using=plan_with(cache_bytes=2 * TINY_CACHE))
    (loop,) = rewritten.nodes(Kind.WHILE)
    assert [node.kind for node in loop.regions[1].nodes if node.kind in (Kind.FFT, Kind.DECLARED)] == [
        Kind.FFT,
        Kind.DECLARED,
        Kind.FFT,
    ]


def test_one_entry_is_all_that_a_new_op_needs(monkeypatch):
    def factor(x):
        return jnp.tril(cholesky(well_conditioned(x)))

    assert between_exchanges(factor).count(Kind.EXCHANGE) == 2
    entry = table.TABLE["stablehlo.triangular_solve"]
    monkeypatch.setitem(table.TABLE, "stablehlo.cholesky", entry)
    assert between_exchanges(factor).count(Kind.EXCHANGE) == 0


SORT = """module @sort {
func.func @main(%x: tensor<5x3x7xf32>) -> tensor<3x7x5xf32> {
  %outside = stablehlo.constant dense<-1.0> : tensor<f32>
  %t = stablehlo.transpose %x, dims = [1, 2, 0] : (tensor<5x3x7xf32>) -> tensor<3x7x5xf32>
  %sorted = "stablehlo.sort"(%t) <{DIMENSION is_stable = true}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %inside = stablehlo.constant dense<-1.0> : tensor<f32>
    %c = stablehlo.multiply %a, FACTOR : tensor<f32>
    %d = stablehlo.multiply %b, FACTOR : tensor<f32>
    %less = stablehlo.compare GT, %c, %d : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<3x7x5xf32>) -> tensor<3x7x5xf32>
  return %sorted : tensor<3x7x5xf32>
}}"""


@pytest.mark.parametrize(
    ("dimension", "factor", "axis", "understood"),
    [("dimension = -2,", "%inside", 1, 1), ("dimension = 0,", "%outside", 0, 0), ("", "%inside", 2, None)],
)
def test_sorts_that_jax_does_not_write(dimension, factor, axis, understood):
    rewritten, module = rewrite_module(
        parsed(SORT.replace("DIMENSION", dimension).replace("FACTOR", factor)), plan_with()
    )
    x = noise((5, 3, 7), "float32")
    (result,) = run_module(module, grid(1, 1), jnp.asarray(x))
    np.testing.assert_array_equal(result[0], np.sort(x.transpose(1, 2, 0), axis))
    assert understood in (None, rewritten.count(Kind.DECLARED))
