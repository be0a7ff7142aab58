"""`hlotool verify`, and the check of a first call."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cli_support import NEGATE, assert_refused, function_text, hlotool_cli, round_trip, round_trip_lowered  # noqa: F401
from jax.experimental import io_callback
from jax.sharding import PartitionSpec as P
from jit_support import X, rewrites, work  # noqa: F401
from programs import pencils_in_place
from support import assert_close, grid, noise, optimized, placed, shaped, sharded

import hlotool
from hlotool.driver.verification import deviation
from hlotool.driver.verification.first_call import MismatchError
from hlotool.ir.builder import Builder


def save(name, function, *args):
    Path(name).write_text(jax.jit(function).lower(*args).as_text())


def test_a_rewrite_agrees_with_its_original(hlotool_cli):
    Path("model.mlir").write_text(round_trip_lowered().as_text())
    hlotool_cli("optimize", "model.mlir")
    ran = hlotool_cli("verify", "model.mlir", "model.opt.mlir")
    assert ran.code == 0
    assert "They agree on seed 0. The largest relative error is 0." in ran.out


def test_whole_arrays_are_compared_however_they_are_sharded(hlotool_cli):
    mesh = grid()
    save("one.mlir", jnp.fft.ifftn, jax.ShapeDtypeStruct((12, 18, 10), "complex64"))
    save(
        "six.mlir", sharded(pencils_in_place, mesh, outputs=P(None, "z", "y")), shaped((12, 18, 10), "complex64", mesh)
    )
    (output,) = hlotool_cli("verify", "one.mlir", "six.mlir", "--json").json["outputs"]
    assert output["agrees"]
    assert output["finite_values"] == 12 * 18 * 10


def test_a_mismatch_is_located_and_depends_on_the_seed(hlotool_cli):
    x = np.ones((3, 5), "float32")
    save("a.mlir", lambda x: (x, x + 1), x)
    save("b.mlir", lambda x: (x, x.at[2, 3].multiply(2) + 1), x)
    first, again, other = (hlotool_cli("verify", "a.mlir", "b.mlir", "--json", "--seed", seed) for seed in (1, 1, 2))
    assert (first.code, first.err) == (3, "mismatch in output 1\n")
    assert first.json["outputs"][1]["at"] == [2, 3]
    assert first.json["outputs"] == again.json["outputs"] != other.json["outputs"]
    assert hlotool_cli("verify", "a.mlir", "b.mlir", "--tolerance", 10).code == 0


def test_every_replica_gets_its_own_input(hlotool_cli):
    swap = '%y = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<PAIRS> : tensor<2x2xi64>} : (T) -> T'
    Path("a.mlir").write_text(function_text(swap.replace("PAIRS", "[[0, 1], [1, 0]]")))
    Path("b.mlir").write_text(function_text(swap.replace("PAIRS", "[[0, 0], [1, 1]]")))
    assert [hlotool_cli("verify", "a.mlir", other).code for other in ("a.mlir", "b.mlir")] == [0, 3]


def test_all_kinds_of_element_run(hlotool_cli, x64):
    dtypes = ["bool", "int8", "uint32", "int64", "bfloat16", "float8_e4m3fn", "float64", "complex128"]
    args = [jnp.zeros(shape, dtype) for dtype in dtypes for shape in ((), (0,), (3,))]
    save("a.mlir", lambda *xs: [x * x for x in xs], *args)
    ran = hlotool_cli("verify", "a.mlir", "a.mlir", "--json")
    assert [output["agrees"] for output in ran.json["outputs"]] == [True] * len(args)


def test_a_module_too_large_is_refused_with_its_size(hlotool_cli):
    Path("big.mlir").write_text(NEGATE.replace("4xf32", f"{1 << 20}x{1 << 20}xf32"))
    assert_refused(hlotool_cli("verify", "big.mlir", "big.mlir"), "needs at least 20.0 TiB of memory")


def test_what_cannot_run_is_refused(hlotool_cli):
    Path("a.mlir").write_text(NEGATE)
    Path("wider.mlir").write_text(NEGATE.replace("4x", "5x"))
    Path("dynamic.mlir").write_text(NEGATE.replace("4x", "?x"))
    save("callback.mlir", lambda x: jax.pure_callback(np.sin, x, x), np.ones(4, "float32"))
    assert_refused(hlotool_cli("verify", "a.mlir", "wider.mlir"), "differ in their arguments")
    assert_refused(hlotool_cli("verify", "a.mlir", "dynamic.mlir"), "static shape")
    assert_refused(hlotool_cli("verify", "a.mlir", "callback.mlir"), "calls back into the Python process")
    assert_refused(hlotool_cli("verify", "a.mlir", "a.mlir", "--target", "h100"), "only compiles")
    assert_refused(hlotool_cli("verify", "-", "-"), "standard input")


@pytest.mark.parametrize(
    ("expected", "actual", "largest"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1.5], 0.5),
        ([1.0, 2], [1, np.nan], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([2**62], [2**62 + 1], 1),
    ],
)
def test_deviation(expected, actual, largest):
    assert deviation.between(np.array(expected), np.array(actual)).largest == largest


def argument():
    return placed(noise((24, 20, 36), "float32"), grid())


def test_a_first_call_keeps_its_donated_arguments(rewrites):
    ones = np.ones((24, 20, 36), "float32")  # JAX may pass it as a hidden argument

    def step(x, key):
        return {"x": sharded(round_trip, grid())(x) * ones, "key": jax.random.split(key)[0]}

    x = argument()
    assert_close(hlotool.jit(step, verify=True, donate_argnums=(0, 1))(x, jax.random.key(0))["x"], np.sin(argument()))
    assert x.is_deleted() and rewrites == [True]


def test_a_first_call_names_the_output_that_differs_even_after_a_compile(monkeypatch):
    real = Builder.fft_along
    monkeypatch.setattr(Builder, "fft_along", lambda *args: real(*args[:3], replace(args[3], type="FFT")))
    function = hlotool.jit(lambda x: {"t": x + 1, "u": work(x)}, verify=True)
    function.lower(X).compile()
    with pytest.raises(MismatchError, match=r"rewritten .*lambda.* differs .* output\['u'\]: the largest error is"):
        function(X)


def test_a_first_call_leaves_a_mutable_array_to_the_real_run(rewrites):
    total = jax.new_ref(jnp.zeros_like(X))

    @hlotool.jit(verify=True)
    def accumulate(x):
        total[...] += work(x)

    accumulate(X)
    assert_close(total[...], work(X))
    assert rewrites == [True]


def test_a_first_call_compares_outputs_of_every_kind():
    def step(x, unused, scale, key):
        count = jax.grad(lambda n: 0.0, allow_int=True)(1)
        return sharded(round_trip, grid())(x) * scale, count, x[:0], jax.random.fold_in(key, 1), None

    args = argument(), np.ones(3), 2.0, jax.random.key(0)
    assert optimized(step, *args).is_rewritten
    assert_close(hlotool.jit(step, verify=True)(*args)[0], 2 * np.sin(argument()))


def test_the_blocks_of_an_array_share_one_scale():
    found = deviation.between_blocks([np.array([1e-9]), np.array([4.0])], [np.array([-1e-9]), np.array([4.0])])
    assert (found.largest, found.scale, found.finite) == (2e-9, 4.0, 2)


@pytest.mark.parametrize("is_pure", [False, True])
@pytest.mark.parametrize(
    ("option", "warning", "message"),
    [("verify", RuntimeWarning, "step was not verified"), ("tune", hlotool.FallbackWarning, "step is tuned by counts")],
)
def test_neither_verifying_nor_tuning_repeats_a_callback(is_pure, option, warning, message):
    calls = []

    def note(value):
        calls.append(1)
        return value

    def step(x, offset):
        offset = (jax.pure_callback if is_pure else io_callback)(note, offset, offset)
        return jnp.fft.ifft(jnp.fft.ifft(x, axis=0), axis=1) + offset

    with pytest.warns(warning, match=f"{message}.*side effects"):
        jax.block_until_ready(hlotool.jit(step, **{option: True})(noise((60, 50)), np.float32(1)))
    jax.effects_barrier()
    assert calls == [1]
