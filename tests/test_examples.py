"""Every example runs as its users run it, and hlotool does rewrite it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hlotool import pipeline
from hlotool.files import loading
from hlotool.rewrite.plan import Options
from hlotool.xla.compiler import ModuleCompiler
from hlotool.xla.targets import Target

EXAMPLES = Path(__file__).parents[1] / "examples"

# An example passes its own check if hlotool leaves it alone, too.
WATCHED = """
import runpy, sys, warnings
import hlotool
from hlotool.pipeline import Workbench

def outcome(*args, unwatched=Workbench.outcome, **kwargs):
    found = unwatched(*args, **kwargs)
    print("rewritten:", found.is_rewritten)
    return found

Workbench.outcome = outcome
warnings.simplefilter("error", hlotool.FallbackWarning)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example_agrees_with_jax(example, tmp_path):
    if "import jaxdecomp" in example.read_text():
        pytest.importorskip("jaxdecomp")
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    process = subprocess.run(
        [sys.executable, "-c", WATCHED, example], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "rewritten: True" in process.stdout


def test_the_saved_fft_gains_on_the_h100(h100s):
    path = EXAMPLES / "pencil_ifft.mlir"
    assert "loc(" not in path.read_text()
    outcome = pipeline.optimize(loading.load(path).module, ModuleCompiler(Target(tuple(h100s))), Options())
    assert outcome.original.traffic.arguments == 2048**3
    assert outcome.chosen.traffic.memory <= 0.71 * outcome.original.traffic.memory
