"""What `hlotool run` costs a script that has nothing to gain."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial

from hlotool.bench.measuring import timing
from hlotool.bench.measuring.harness import Harness
from hlotool.bench.overheads import small_script
from hlotool.bench.results import Overhead
from hlotool.errors import HlotoolError

_ROUNDS = 3
_PLAIN = "python"


@dataclass(frozen=True)
class _Run:
    seconds: float
    programs: int
    total: float  # of all results


def measure(harness: Harness) -> list[Overhead]:
    with tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        launchers = {
            _PLAIN: [],
            "hlotool run": ["-m", "hlotool", "run"],
            "hlotool run --report": ["-m", "hlotool", "run", "--report", os.path.join(folder, "report.html")],
        }
        samplers = {name: partial(_run, words, harness.machine.platform, folder) for name, words in launchers.items()}
        samples = timing.interleaved(samplers, _ROUNDS, harness)
    if len({run.total for runs in samples.values() for run in runs}) > 1:
        raise HlotoolError("results differ from jax.jit's in: small_programs")
    seconds = {name: [run.seconds for run in runs] for name, runs in samples.items()}
    return [
        Overhead(
            name,
            {"script": timing.times_of(seconds[name]), "ratio": timing.ratio_of(seconds[name], seconds[_PLAIN])},
            {"programs": runs[0].programs},
        )
        for name, runs in samples.items()
    ]


def _run(launcher: list[str], platform: str, folder: str) -> _Run:
    environment = {
        **os.environ,
        "HLOTOOL_DISABLE": "0",
        "HLOTOOL_CACHE_DIR": tempfile.mkdtemp(dir=folder),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "PYTHONSAFEPATH": "1",  # the script's neighbours have names such as `peer` and `results`
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, *launcher, small_script.__file__, platform, str(small_script.PROGRAMS)]
    start = time.perf_counter()
    process = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if process.returncode:
        raise HlotoolError(f"the script of small_programs failed: {process.stderr.strip().rpartition(chr(10))[2]}")
    return _Run(time.perf_counter() - start, **json.loads(process.stdout))
