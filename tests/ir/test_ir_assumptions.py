"""Corners of StableHLO and XLA that reading, writing and partitioning first depend on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import (
    TINY_CACHE,
    assert_close,
    check_per_device,
    exchange,
    grid,
    noise,
    parsed,
    partition_first,
    placed,
    plan_with,
    rewrite_module,
)

from hlotool.ir.graph import Kind
from hlotool.ir.lift import lift
from hlotool.rewrite.partition.fft_shardings import global_ffts
from hlotool.target import Target
from hlotool.xla.compiling.compiler import ModuleCompiler

SIMPLIFY = plan_with(simplify=True)


@pytest.mark.parametrize(
    ("dtype", "sent"), [("int2", "f32"), ("uint4", "f32"), ("float4_e2m1fn", "f32"), ("int8", "i8"), ("bool", "i1")]
)
def test_no_exchange_moves_onto_elements_that_share_a_byte(dtype, sent):
    def body(x):
        return jnp.minimum(jnp.abs(exchange(x)) * 2, 1).astype(dtype)

    rewritten = check_per_device(body, (3, 5, 7), dtype="float32", using=SIMPLIFY, tolerance=0)
    assert [node.type.element for node in rewritten.nodes(Kind.EXCHANGE)] == [sent]


SHORT_FFT = """module @short attributes {mhlo.num_partitions = PARTITIONS : i32} {
  func.func @main(%x: tensor<40x5x6xcomplex<f32>>) -> tensor<40x5x6xcomplex<f32>> {
    %y = stablehlo.fft %x, type = FFT, length = [5, 6] : (tensor<40x5x6xcomplex<f32>>) -> tensor<40x5x6xcomplex<f32>>
    %z = stablehlo.fft %y, type = IFFT, length = [5, 4] : (tensor<40x5x6xcomplex<f32>>) -> tensor<40x5x6xcomplex<f32>>
    return %z : tensor<40x5x6xcomplex<f32>>
  }
}"""


def test_an_fft_whose_lengths_are_not_its_arrays_is_left_as_written():
    rewritten, _ = rewrite_module(
        parsed(SHORT_FFT.replace("PARTITIONS", "1")), plan_with(simplify=True, cache_bytes=TINY_CACHE)
    )
    assert [node.name for node in rewritten.nodes(Kind.OPAQUE)] == ["stablehlo.fft"]
    module = parsed(SHORT_FFT.replace("PARTITIONS", "2"))
    with module.context:
        assert len(list(global_ffts(lift(module)))) == 1


POINTWISE = {
    "exp2 and log2": lambda x: jnp.exp2(x) + jnp.log2(x * x),
    "inverse error function": lambda x: lax.erf_inv(jnp.tanh(x) / 2),
    "fused multiply-add": lambda x: getattr(lax, "fma", lax.clamp)(x, x, x),
}


@pytest.mark.parametrize("case", POINTWISE)
def test_pointwise_ops_of_newer_releases_are_no_fences(case):
    rewritten = check_per_device(
        lambda x: exchange(POINTWISE[case](exchange(x))), (3, 5, 7), dtype="float32", using=SIMPLIFY
    )
    assert not rewritten.count(Kind.EXCHANGE)


def test_requests_for_accuracy_survive_partitioning_and_rewriting():
    def program(x):
        weights = jnp.eye(10) + 0.1
        return (
            jnp.dot(x, weights, precision="highest"),
            jnp.dot(x, 2 * weights, precision=lax.DotAlgorithmPreset.BF16_BF16_F32),
            lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST),
            lax.top_k(jnp.round(x), 3)[1],
        )

    x = placed(noise((6, 8, 10), "float32"), grid())
    rewritten, executable = partition_first(program, x, exact=True)
    attributes = " ".join(f"{name}={value}" for node in rewritten.after.walk() for name, value in node.attributes)
    for request in ("precision HIGHEST", "lhs_precision_type = bf16", "result_accuracy_mode<HIGHEST>"):
        assert request in attributes
    assert_close(executable(x), jax.jit(program)(x), 0)


CORNERS = {
    "negative and interior padding": lambda x: lax.pad(x, 2.0, [(0, 0, 0), (-2, 1, 2), (3, -4, 1)]),
    "window clamped at both ends": lambda x: lax.dynamic_update_slice(
        x, lax.dynamic_slice(x, (9, 9, 9), (3, 2, 4)), (1, -70, 5)
    ),
    "scalar predicate and bounds": lambda x: lax.select(jnp.array(3) > 2, lax.clamp(-0.5, x, 0.25), x),
    "maximum with its own floor": lambda x: lax.reduce(x, 0.5, lax.max, (2, 1)),
}


@pytest.mark.parametrize("case", CORNERS)
def test_corner_cases_keep_their_meaning_when_exchanges_cancel(case):
    rewritten = check_per_device(
        lambda x: exchange(CORNERS[case](exchange(x))), (3, 5, 7), dtype="float32", using=SIMPLIFY, tolerance=0
    )
    assert not rewritten.count(Kind.EXCHANGE)


REPLICAS = """module @replicas attributes {mhlo.num_replicas = 3 : i32} {
  func.func @main() -> tensor<3xui32> {
    %id = stablehlo.replica_id : tensor<ui32>
    %x = stablehlo.broadcast_in_dim %id, dims = [] : (tensor<ui32>) -> tensor<3xui32>
    %y = "stablehlo.all_to_all"(%x) <{split_dimension = 0, concat_dimension = 0, split_count = 3,
      replica_groups = dense<[[2, 0, 1]]> : tensor<1x3xi64> CHANNEL}> : (tensor<3xui32>) -> tensor<3xui32>
    return %y : tensor<3xui32>
  }
}"""


@pytest.mark.parametrize("channel", ["", ", channel_handle = #stablehlo.channel_handle<handle = 0, type = 0>"])
def test_groups_without_a_positive_channel_name_replicas_in_their_order(channel):
    rewritten, module = rewrite_module(parsed(REPLICAS.replace("CHANNEL", channel)), SIMPLIFY)
    assert [node.groups.across_partitions for node in rewritten.nodes(Kind.EXCHANGE)] == [False]
    (result,) = ModuleCompiler(Target.of(grid(3, 1).devices.flat), replicas=3).compile(module)()
    np.testing.assert_array_equal(result, [[2, 0, 1]] * 3)
