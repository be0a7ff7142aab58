"""The report of a whole run: reasons, eager ops, and the time saved or lost."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jit_support import work
from report_support import X, optimize

import hlotool
from hlotool.driver.outcome import SHORTENED, Race
from hlotool.report import balance
from hlotool.report.balance import Balance
from hlotool.xla.intercepting import tally


def test_calls_are_counted_without_compiling_again(tmp_path, monkeypatch):
    def plain(x):
        return work(x)

    def decorated(x):
        return work(x)

    def often(x):
        return work(x)

    def staged(x):
        return work(x)

    monkeypatch.setattr(balance, "_MOST_SHORT_CALLS", 6)
    with hlotool.enable(kernels=False, report=tmp_path / "run.json"):
        compiled = jax.jit(staged).lower(X).compile()
        for function, calls in [(jax.jit(plain), 5), (hlotool.jit(decorated), 3), (jax.jit(often), 9), (compiled, 2)]:
            assert all(jnp.array_equal(function(X), first) for first in [function(X)] for _ in range(calls - 1))
    listed = [each for each in json.loads((tmp_path / "run.json").read_text())["programs"] if not each["eager"]]
    found = {each["name"]: each["over_run"] for each in listed}
    assert len(listed) == 4 and not tally._running
    assert {name: (each["calls"], each["calls_cut_short"]) for name, each in found.items()} == {
        "plain": (5, False),
        "decorated": (3, False),
        "often": (6, True),
        "staged": (None, False),
    }
    one = found["plain"]
    assert one["basis"] == "estimated" and one["saved_per_call"] > 0
    assert one["net_seconds"] == pytest.approx(5 * one["saved_per_call"] - one["overhead_seconds"])


def test_only_a_race_of_whole_calls_makes_a_saving_timed():
    outcome = replace(optimize(jax.jit(work).lower(X))[0], original_seconds=1)
    timed = Balance.of(replace(outcome, race=Race((0.03, 0.01))), 3)
    assert (timed.basis, timed.per_call, timed.overhead, timed.most_calls) == ("timed", pytest.approx(0.02), 2, None)
    for race in (None, Race(how="it was compiled ahead of time"), Race((0.03, 0.01), SHORTENED)):
        assert Balance.of(replace(outcome, race=race), 3).basis == "estimated"


@pytest.mark.parametrize("suffix", [".md", ".html"])
def test_rows_give_reasons_and_eager_ops_are_folded(tmp_path, suffix):
    def spectrum(x):
        return jnp.fft.fft(x)

    def product(x):
        return x @ x.T

    with hlotool.enable(exact=True, report=(path := tmp_path / f"run{suffix}")):
        for rows in range(1, 8):
            jnp.tanh(X[:rows])
        jax.jit(spectrum)(X)
        jax.jit(product)(X)
    shown, _, rest = path.read_text().partition("<details><summary>")
    folded = rest.partition("</details>")[0]
    assert "which exact mode forbids" in shown and "Trying added" in shown and "product" in shown
    assert folded.startswith("7 eager ops") and folded.count("tanh") == 1 and "tanh" not in shown
