"""A fault of hlotool's own: the answer stays right, and the fault cannot go unseen."""

import shlex
import shutil
import tempfile
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cli_support import assert_refused, hlotool_cli  # noqa: F401
from support import assert_close, exchange, grid, noise, parsed, placed, sharded

import hlotool
from hlotool import fallback
from hlotool.driver import partitioning
from hlotool.ir import inlining
from hlotool.ir.graph import Kind
from hlotool.ir.lift import lift
from hlotool.rewrite import passes
from hlotool.rewrite.common.pass_type import Pass

WEIGHTS = noise((20, 6, 60), seed=1)


def long_program(x):
    for step in range(1, 12):
        x = jnp.tanh(x / step) + jnp.fft.ifft(x * WEIGHTS)
        if step == 6:
            x = exchange(jnp.flip(x, 1), "z", 1, 1)
    return x


@pytest.fixture
def x():
    return placed(noise((60, 12, 60)), grid())


@pytest.fixture
def function():
    return sharded(long_program, grid())


@pytest.fixture
def broken_pass(monkeypatch):
    """It trips over any program that has both a reversal and an exchange."""

    def broken(graph, context):
        return 1 / 0 if graph.has(Kind.REVERSE) and graph.has(Kind.EXCHANGE) else graph

    monkeypatch.setattr(passes, "PER_DEVICE", (Pass("broken", "Fails", broken),))


def test_one_warning_names_a_small_reproducer_that_shows_the_fault(
    function, x, broken_pass, lenient, monkeypatch, hlotool_cli
):
    rewritten = hlotool.jit(function)
    with pytest.warns(hlotool.FallbackWarning, match="ZeroDivisionError.*original program") as caught:
        assert_close([rewritten(x), rewritten(x)], [jax.jit(function)(x)] * 2, tolerance=0)
    (warning,), (folder,) = caught, lenient.iterdir()
    assert str(warning.message).endswith(f"A reproducer is in {folder}")
    text, description = (folder / "module.mlir").read_text(), (folder / "README.txt").read_text()
    assert len(text) < 4000 and "stablehlo.fft" not in text
    assert "1 / 0" in description and jax.__version__ in description

    setting, _, *arguments = shlex.split(description.split("To repeat it: ")[1].splitlines()[0])
    monkeypatch.setenv(*setting.split("="))
    monkeypatch.chdir(folder)
    assert_refused(hlotool_cli(*arguments), "a rewrite failed with ZeroDivisionError")


def test_strict_mode_raises_with_the_cause(function, x, broken_pass, lenient, monkeypatch):
    monkeypatch.setenv("HLOTOOL_STRICT", "1")
    with pytest.raises(hlotool.HlotoolError, match=r"ZeroDivisionError.*HLOTOOL_STRICT.*reproducer") as raised:
        hlotool.jit(function)(x)
    assert "ZeroDivisionError" in repr([raised.value.__cause__, raised.value.__cause__.__cause__])


@pytest.mark.parametrize("dtype", ["complex64", "bfloat16", "bool"])
def test_a_reproducer_keeps_no_large_constant(x, lenient, monkeypatch, dtype):
    monkeypatch.setattr(partitioning, "partitioned", lambda *args: 1 / 0)
    weights = jnp.asarray(noise(x.shape, "float32") + 1).astype(dtype)
    weights = np.asarray(weights & (noise(x.shape, "float32", 1) > 0) if dtype == "bool" else weights)
    with pytest.warns(hlotool.FallbackWarning, match="partition first failed"):
        hlotool.jit(lambda x: jnp.fft.fft(x * weights, axis=0)).lower(x).compile()
    (folder,) = lenient.iterdir()
    text = (folder / "module.mlir").read_text()
    assert len(text) < 4000 and "stablehlo.fft" in text
    with (module := parsed(text)).context:
        assert lift(module) is not None


def test_a_reproducer_that_cannot_be_written_costs_nothing(function, x, broken_pass, lenient, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(lenient / "missing"))
    with pytest.warns(hlotool.FallbackWarning, match=r"Using the original program\.$"):
        assert_close(hlotool.jit(function)(x), jax.jit(function)(x), tolerance=0)


def test_a_full_temporary_folder_is_named(x, lenient, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    with pytest.warns(hlotool.FallbackWarning, match="temporary folder .* is full"):
        assert_close(hlotool.jit(jnp.fft.fftn)(x), np.fft.fftn(x))


def test_a_function_whose_calls_explode_stays_as_written(monkeypatch):
    function = jax.jit(jnp.fft.ifft)
    for _ in range(5):
        function = jax.jit(lambda x, inner=function: jnp.fft.fft(inner(inner(x).T).T))
    monkeypatch.setattr(inlining, "MOST_EXPANDED", 100)
    assert "its calls expand" in str(hlotool.jit(function).report(WEIGHTS[0]))


def test_profiles_of_xla_break_nothing_and_jaxs_own_are_told_of(x, monkeypatch):
    compiled = hlotool.jit(jnp.fft.fftn, compiler_options={"fdo_profile": b""}).lower(x).compile()
    assert hlotool.counts(compiled).collectives["all-gather"] == 0
    monkeypatch.setattr(fallback, "_told", set())
    jax.config.update("jax_enable_pgle", True)
    try:
        with pytest.warns(hlotool.FallbackWarning, match="jax_enable_pgle is on"):
            hlotool.jit(jnp.fft.fftn).lower(x).compile()
    finally:
        jax.config.update("jax_enable_pgle", False)
