"""`python -m checks.modules`."""

from pathlib import Path

import dying_judge
import jax.numpy as jnp
import numpy as np
import pytest
from cli_support import NEGATE, function_text, round_trip_lowered

from checks.modules import __main__ as runner, judging, worker
from checks.modules.comparisons import mismatch
from checks.modules.verdict import PLAIN, Status
from hlotool.driver import workbench
from hlotool.ir import writers
from hlotool.ir.graph import Kind

TRANSPOSED = "[[1.0, 4.0, 7.0], [2.0, 5.0, 8.0], [3.0, 6.0, 9.0]]"
SELF_CHECKING = f"""
func.func @main() -> T {{
  %x = call @given() : () -> T
  %wanted = call @wanted() : () -> T
  %y = stablehlo.transpose %x, dims = [1, 0] : (T) -> T
  stablehlo.custom_call @check.expect_eq(%y, %wanted) {{has_side_effect = true}} : (T, T) -> ()
  return %y : T
}}
func.func private @given() -> T {{
  %x = stablehlo.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]> : T
  return %x : T
}}
func.func private @wanted() -> T {{
  %x = stablehlo.constant dense<{TRANSPOSED}> : T
  return %x : T
}}
""".replace("T", "tensor<3x3xf32>")
UNCHECKED = function_text("%y = stablehlo.transpose %x, dims = [1, 0] : (T) -> T", type_="tensor<3x3xf32>")
XLA_MISSES = SELF_CHECKING.replace(TRANSPOSED, "0.0")


@pytest.fixture
def judged(tmp_path):
    def judge(text):
        (tmp_path / "module.mlir").write_text(text)
        return judging.judge(tmp_path / "module.mlir", 0, lambda stage: None)

    return judge


@pytest.fixture
def forgetful_emitter(monkeypatch):
    """Writes every transpose as a plain copy."""
    monkeypatch.setitem(writers.WRITERS, Kind.TRANSPOSE, writers.WRITERS[Kind.RESHAPE])


def test_a_folder_is_counted(tmp_path, capfd):
    (tmp_path / "deeper").mkdir()
    modules = {
        "checked.mlir": SELF_CHECKING,
        "missed.mlir": XLA_MISSES,
        "deeper/exchanges.mlir": round_trip_lowered().as_text(),
        "cut.mlir": NEGATE[:-5],
        "foreign.mlir": function_text("%y = stablehlo.custom_call @nowhere(%x) : (T) -> T"),
        "unknown.mlir": SELF_CHECKING.replace("expect_eq", "expect_more"),
        "LICENSE": "Not a module",
    }
    for name, text in modules.items():
        (tmp_path / name).write_text(text)
    assert runner.main([str(tmp_path), "--devices", "6"]) == 0
    lines = {line.strip() for line in capfd.readouterr().out.splitlines()}
    assert lines >= {
        *("6 modules", "3 run", "1 rewritten", "3 skipped", "0 wrong", "0 failed"),
        "1 as written, against the expected value",
        "1 with its data as arguments, against the expected value",
        "1 as written, against plain XLA, which misses the expected value",
        "1 on seeded inputs, against plain XLA",
        *("1 hlotool refuses the file", "1 it has an unknown check", "1 plain XLA cannot run it here"),
    }
    for route in ("the pipeline's choice", "the CPU's plan", "the GPU's plan"):
        assert any(line.startswith(f"1 {route}: ") for line in lines)


@pytest.mark.parametrize("text", [SELF_CHECKING, UNCHECKED, XLA_MISSES], ids=["checked", "unchecked", "XLA misses"])
def test_a_fault_is_wrong_even_where_no_rewrite_fires(judged, forgetful_emitter, text):
    verdict = judged(text)
    assert (verdict.status, verdict.rewrites) == (Status.WRONG, set())


def test_a_wrong_module_fails_the_run(tmp_path, forgetful_emitter, monkeypatch, capsys):
    (tmp_path / "checked.mlir").write_text(SELF_CHECKING)
    monkeypatch.setattr(worker, "verdicts", lambda paths, *_: [judging.judge(path, 0, print) for path in paths])
    assert runner.main([str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert "1 wrong" in printed and "check.expect_eq: element 1 is 2.0, not 4.0" in printed


def test_a_fallback_is_a_failure(judged, monkeypatch):
    monkeypatch.setattr(workbench, "apply_plan", lambda *_: 1 / 0)
    verdict = judged(round_trip_lowered().as_text())
    assert verdict.status is Status.FAILED and "division by zero" in verdict.detail


def test_the_run_outlives_its_children():
    paths = [Path(f"{PLAIN}.crash"), Path("a.fine"), Path("a plan.crash"), Path("a plan.hang"), Path("b.fine")]
    assert [(verdict.status, verdict.reason) for verdict in worker.verdicts(paths, 1, 0, 2, dying_judge.judge)] == [
        (Status.SKIPPED, "plain XLA crashes"),
        (Status.RIGHT, ""),
        (Status.FAILED, "a plan crashes"),
        (Status.FAILED, "a plan hangs"),
        (Status.RIGHT, ""),
    ]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float32, np.float64])
def test_close_means_three_floats_apart(dtype):
    def holds(actual, expected):
        return mismatch("check.expect_close", np.array(actual, dtype), np.array(expected, dtype)) is None

    info = jnp.finfo(dtype)
    eps, tiny, largest = float(info.eps), float(info.smallest_subnormal), float(info.max)
    assert holds(1 + 3 * eps, 1) and not holds(1 + 4 * eps, 1)
    assert holds(-tiny, 2 * tiny) and not holds(-2 * tiny, 2 * tiny)
    assert holds([np.nan, np.inf, 0.0], [-np.nan, np.inf, -0.0])
    assert not any(holds(*pair) for pair in [(largest, np.inf), (largest, -largest), (np.nan, 1), (np.inf, -np.inf)])


@pytest.mark.parametrize(
    ("check", "actual", "expected", "holds"),
    [
        ("eq", 0.0, -0.0, True),
        ("eq", np.nan, np.nan, False),
        ("eq", 2**62 + 1, 2**62, False),
        ("almost_eq", 1000.0009, 1000.0, True),
        ("almost_eq", 1000.0011, 1000.0, False),
        ("almost_eq", -1e-9, 1e-9, False),
        ("almost_eq", np.nan, np.nan, True),
        ("almost_eq", 1.0009 + 1.0009j, 1 + 1j, True),
        ("close", 1e9 + 1e-9j, 1e9 + 2e-9j, False),
    ],
)
def test_each_check_has_its_own_meaning(check, actual, expected, holds):
    assert (mismatch(f"check.expect_{check}", np.array(actual), np.array(expected)) is None) == holds
