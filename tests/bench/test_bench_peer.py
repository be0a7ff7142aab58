"""The Enzyme-JAX column, against a stand-in for the package."""

import pytest

from hlotool.bench import suite
from hlotool.bench.measuring.harness import BenchSettings
from hlotool.bench.output import render
from hlotool.bench.results import PEER


@pytest.fixture
def run_with_peer(tmp_path, monkeypatch, capsys):
    def run(decorated):
        package = tmp_path / "enzyme_ad"
        package.mkdir()
        (package / "__init__.py").touch()
        (package / "jax.py").write_text(f"import os\ndef enzyme_jax_ir(): return lambda f: lambda x: {decorated}")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("JAX_PLATFORMS", "cpu")
        results = suite.run(["newton_loop"], BenchSettings("cpu", size=8, runs=2))
        render.as_markdown(results)
        return results.workloads[0], capsys.readouterr().out

    return run


@pytest.mark.slow
def test_a_working_peer_is_timed(run_with_peer):
    result, text = run_with_peer("f(x)")
    assert len(result.contenders[PEER].timed.run.samples) == 2
    assert f"| speed-up | {PEER} |" in text


@pytest.mark.parametrize(
    ("decorated", "cell", "reason"),
    [
        ("f(x) + 1", "wrong result", "relative error"),
        ("1 / 0", "cannot run", "ZeroDivisionError"),
        ("os.kill(os.getpid(), 9)", "cannot run", "it crashed the process"),
    ],
)
@pytest.mark.slow
def test_a_failing_peer_is_shown_and_fails_nothing(run_with_peer, decorated, cell, reason):
    result, text = run_with_peer(decorated)
    assert f"| {cell} |" in text and reason in text
    assert result.contenders[PEER].timed is None
    assert result.speedup("hlotool") and not result.is_faulty
