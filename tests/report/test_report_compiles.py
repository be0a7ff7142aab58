"""A report reuses the function's compilation."""

import json

import jax.numpy as jnp
import pytest
from jit_support import QUICKLY, X, work

import hlotool
from hlotool.driver import cost, pipeline, workbench
from hlotool.ir import Kind
from hlotool.xla.intercepting.request import Request


def twice(x):
    """Two rewrites fire."""
    return work(x), jnp.fft.ifft(jnp.fft.fft(jnp.sin(x)))


def once(x):
    return jnp.fft.fft(x)


@pytest.fixture(autouse=True)
def a_pass_that_declines(monkeypatch):
    real = workbench.apply_plan

    def apply_plan(graph, plan, log):
        log.decline("prune", "a reason", next(node for node in graph.walk() if node.kind is Kind.FFT))
        return real(graph, plan, log)

    monkeypatch.setattr(workbench, "apply_plan", apply_plan)


@pytest.fixture
def compiles(monkeypatch):
    found, real = [], Request.compile
    monkeypatch.setattr(Request, "compile", lambda *args: found.append(1) or real(*args))
    return found


def document_of(function, *args, **options):
    return json.loads(function.report(*args, **options).to_json())


def test_a_report_after_a_call_compiles_only_for_savings(compiles):
    function = hlotool.jit(twice, **QUICKLY)
    function(X)
    compiles.clear()
    document = document_of(function, X)
    assert len(document["savings"]) > 1 and document["declined"][0]["source"] and not compiles
    assert any(x["memory_bytes"] for x in document_of(function, X, savings=True)["savings"]) and compiles


def test_a_call_after_a_report_compiles_nothing_and_each_signature_has_its_own(compiles):
    function = hlotool.jit(work, **QUICKLY)
    sizes = [document_of(function, x)["figures"]["argument_bytes"]["before"] for x in (X, X[:30])]
    assert sizes == [X.nbytes, X.nbytes // 2] and compiles
    compiles.clear()
    function(X)
    assert document_of(function, X)["status"] == "rewritten" and not compiles


def test_a_loaded_program_is_not_searched_again_and_keeps_its_reasons(compiles, monkeypatch, tmp_path):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    monkeypatch.setattr(cost, "why_it_loses", lambda *_: "it adds a kernel")
    hlotool.jit(twice, cache_dir=tmp_path, **QUICKLY)(X)
    monkeypatch.delattr(pipeline, "shortlist")
    compiles.clear()
    document = document_of(hlotool.jit(twice, cache_dir=tmp_path, **QUICKLY), X)
    assert (document["status"], len(compiles)) == ("unchanged", 1)
    assert document["lost"][0]["text"] == "it adds a kernel" and document["declined"][0]["text"] == "a reason"


def test_a_loaded_program_that_no_rewrite_suits_says_where_each_declined(compiles, monkeypatch, tmp_path):
    monkeypatch.setenv("HLOTOOL_CACHE", "1")
    hlotool.jit(once, cache_dir=tmp_path, **QUICKLY)(X)
    compiles.clear()
    report = hlotool.jit(once, cache_dir=tmp_path, **QUICKLY).report(X)
    assert f"prune: a reason  {__file__}:{once.__code__.co_firstlineno + 1}" in str(report) and len(compiles) == 1
