"""The quick look that decides whether a program of an enabled process is worth trying."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec as P
from support import exchange, grid, shaped, sharded

from hlotool.driver import triage
from hlotool.driver.triage import NO_ANCHOR, SMALL
from hlotool.target import CPU, GPU, Target
from hlotool.xla.compiling.lowered import LoweredCompiler


def verdict(function, *args, machine=CPU, **options):
    compiler = LoweredCompiler(jax.jit(function, **options).lower(*args))
    return triage.why_nothing_to_gain(compiler.module, replace(machine, devices=compiler.target.devices))


def array(*shape, dtype="complex64"):
    return jax.ShapeDtypeStruct(shape, dtype)


def looped(body, trips):
    return lambda x: lax.fori_loop(0, trips, lambda _, y: body(y), x)


def test_ffts_count_by_their_bytes_and_their_number():
    assert verdict(jnp.fft.fft, array(256, 128)) is None
    assert verdict(jnp.fft.fft, array(128, 128)) == SMALL
    assert verdict(lambda x: jnp.fft.ifft(jnp.fft.fft(x) * x), array(128, 128)) is None
    assert verdict(lambda x: jnp.tanh(x @ x.T).sum(), array(2048, 2048, dtype="float32")) == NO_ANCHOR


def test_a_loop_counts_once_for_each_trip():
    assert verdict(looped(jnp.fft.fft, 4), array(32, 32)) == SMALL
    assert verdict(looped(jnp.fft.fft, 1000), array(32, 32)) is None
    assert verdict(looped(jnp.sin, 8), array(256, 256, dtype="float32")) is None
    assert verdict(lambda x: lax.while_loop(lambda y: y.real.sum() > 1, jnp.fft.fft, x), array(32, 32)) is None
    assert verdict(lambda x: lax.while_loop(lambda y: y.real.sum() > 1, jnp.fft.fft, x), array(8, 8)) == SMALL


def test_a_sum_counts_only_after_complex_ops_on_the_cpu():
    def energy(x):
        return (jnp.abs(x) ** 2).sum()

    assert verdict(energy, array(512, 512)) is None
    assert verdict(energy, array(512, 512), machine=GPU) == NO_ANCHOR
    assert verdict(energy, array(512, 512, dtype="float32")) == NO_ANCHOR


def test_a_transposed_convolution_counts_with_its_zeros_on_the_cpu():
    def spread(stride):
        return lambda x, w: lax.conv_transpose(x, w, (stride,), "VALID")

    arguments = array(2, 50, 30, dtype="float32"), array(96, 30, 1, dtype="float32")
    assert verdict(spread(48), *arguments) is None
    assert verdict(spread(48), *arguments, machine=GPU) == NO_ANCHOR
    assert verdict(spread(2), *arguments) == verdict(spread(1), *arguments) == NO_ANCHOR


def test_sharded_programs_count_wherever_the_partitioner_could_exchange():
    mesh = grid()
    large, small = shaped((600, 240), "float32", mesh), shaped((36, 24), "float32", mesh)
    assert verdict(sharded(exchange, mesh), shaped((900, 240), "float32", mesh)) is None
    assert verdict(sharded(exchange, mesh), small) == SMALL
    assert verdict(lambda x: x.reshape(240, 600), large) is None
    assert verdict(lambda x: 2 * jnp.sin(x), large) == NO_ANCHOR
    assert verdict(lambda x: 2 * jnp.sin(x), large, out_shardings=NamedSharding(mesh, P("y", "z"))) is None


@pytest.mark.parametrize("dtype", ["bool", "int4", "bfloat16"])
def test_every_kind_of_element_and_counter_is_read(dtype):
    def function(x, key):
        return lax.while_loop(lambda c: c[0] < jnp.uint8(3), lambda c: (c[0] + 1, *c[1:]), (jnp.uint8(0), x, key))

    assert verdict(function, array(8, 0, dtype=dtype), jax.random.key(0)) == SMALL


def test_other_platforms_get_nothing():
    assert (
        verdict(jnp.fft.fft, array(512, 512), machine=Target(platform="tpu", is_known=False))
        == "hlotool has no rewrites for tpu"
    )
