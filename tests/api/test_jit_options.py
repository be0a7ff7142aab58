"""What hlotool.jit does beyond jax.jit: falling back, verifying, reporting and being turned off."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jit_support import X, rewrites, work  # noqa: F401
from support import assert_close

import hlotool
from hlotool.errors import HlotoolError
from hlotool.ir.builder import Builder
from hlotool.xla.intercepting.request import Request


def test_a_program_that_nothing_applies_to_is_compiled_once(monkeypatch):
    compiled, real = [], Request.compile
    monkeypatch.setattr(Request, "compile", lambda *args: compiled.append(1) or real(*args))
    assert hlotool.jit(lambda x: jnp.tanh(x @ x.T).sum())(X.real) == jax.jit(lambda x: jnp.tanh(x @ x.T).sum())(X.real)
    assert len(compiled) == 1


def test_verify_keeps_donated_buffers_and_catches_a_wrong_rewrite(monkeypatch):
    assert_close(hlotool.jit(work, verify=True, donate_argnums=0)(jnp.array(X)), work(X))
    real = Builder.fft_along
    monkeypatch.setattr(Builder, "fft_along", lambda *args: real(*args[:3], replace(args[3], type="FFT")))
    with pytest.raises(HlotoolError, match="differs from jax"):
        hlotool.jit(work, verify=True)(X)


def test_a_report_from_the_cache_equals_the_first(tmp_path, monkeypatch, rewrites):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    function, shape = hlotool.jit(work, cache_dir=tmp_path), jax.ShapeDtypeStruct(X.shape, X.dtype)
    for name in ("first.json", "second.json"):
        function.report(shape).save(tmp_path / name)
    assert (tmp_path / "first.json").read_text() == (tmp_path / "second.json").read_text()
    assert "merge FFTs" in (tmp_path / "first.json").read_text() and len(rewrites) == 1


def test_it_can_be_disabled(monkeypatch):
    monkeypatch.setenv("HLOTOOL_DISABLE", "1")
    assert type(hlotool.jit(work, exact=True, version="1")) is type(jax.jit(work))


def test_a_cached_report_keeps_the_cost_of_the_stalls_that_were_spared(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    shape, costs = jax.ShapeDtypeStruct((40_000, 3), "float32"), []
    for _ in range(2):
        report = hlotool.jit(lambda x: (x * x).sum(1), cache_dir=tmp_path).report(shape)
        figure = json.loads(report.to_json())["figures"]["cost"]
        costs.append(figure["after"])
    assert costs[0] == costs[1] < figure["before"]
