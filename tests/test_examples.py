"""Every example runs as its users run it, and hlotool does rewrite it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import hlotool_cli  # noqa: F401

EXAMPLES = Path(__file__).parents[1] / "examples"

# An example passes its own check if hlotool leaves it alone, too.
WATCHED = """
import runpy, sys, warnings
import hlotool
from hlotool.building.program import Program

def outcome(*args, unwatched=Program.settle, **kwargs):
    found = unwatched(*args, **kwargs)
    print("rewritten:", found.is_rewritten)
    return found

Program.settle = outcome
warnings.simplefilter("error", hlotool.FallbackWarning)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def examples(suffix):
    return pytest.mark.parametrize("example", sorted(EXAMPLES.rglob(f"*{suffix}")), ids=lambda path: path.name)


def test_every_example_is_of_a_kind_that_is_run():
    files = [path for path in EXAMPLES.rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts]
    assert {path.suffix for path in files} == {".py", ".mlir"}


@examples(".py")
@pytest.mark.slow
def test_example_agrees_with_jax(example, tmp_path):
    if "import jaxdecomp" in example.read_text():
        pytest.importorskip("jaxdecomp")
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    process = subprocess.run(
        [sys.executable, "-c", WATCHED, example], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "rewritten: True" in process.stdout


@examples(".mlir")
def test_a_saved_module_gains_on_the_h100(example, h100s, hlotool_cli):
    assert "loc(" not in example.read_text()
    ran = hlotool_cli("optimize", example, "--target", "h100", "-o", "faster.mlir", "--report", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert (ran.code, report["status"]) == (0, "rewritten")
    if example.name == "pencil_ifft.mlir":  # the README quotes these
        memory = report["figures"]["memory_bytes"]
        assert report["figures"]["argument_bytes"]["before"] == 2048**3
        assert memory["after"] <= 0.71 * memory["before"]
