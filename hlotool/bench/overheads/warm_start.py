"""Time to the first result in a fresh process, with each contender's disk cache warm."""

import math
import sys
import tempfile
from functools import partial
from pathlib import Path

from hlotool.bench.measuring import timing
from hlotool.bench.measuring.harness import Harness
from hlotool.bench.measuring.isolation import in_fresh_process
from hlotool.bench.overheads.first_result import FirstResult, first_result
from hlotool.bench.results import Overhead
from hlotool.errors import HlotoolError

_ROUNDS = 3
_JAX = "jax.jit, persistent cache"


def measure(harness: Harness) -> list[Overhead]:
    with tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        start = partial(_start, harness.machine.platform, harness.settings.layers, Path(folder))
        options = {"cache_dir": str(Path(folder, "hlotool")), **harness.settings.options}
        samplers = {
            _JAX: partial(start, None),
            "hlotool.jit": partial(start, options),
            "hlotool.jit, version=": partial(start, options | {"version": "1"}),
        }
        for name, sampler in samplers.items():
            harness.step(f"filling the cache of {name}")
            sampler()
        samples = timing.interleaved(samplers, _ROUNDS, harness)
    baseline = samples[_JAX]
    for name, starts in samples.items():
        if not all(math.isclose(each.norm, baseline[0].norm, rel_tol=1e-4) for each in starts):
            raise HlotoolError(f"results differ from jax.jit's in: warm_start, {name}")
    return [_row(name, starts, baseline) for name, starts in samples.items()]


def _start(platform: str, layers: int, folder: Path, options: dict[str, object] | None) -> FirstResult:
    environment = {
        "HLOTOOL_CACHE": "1",
        "HLOTOOL_DISABLE": "0",
        "JAX_ENABLE_COMPILATION_CACHE": str(options is None),
        "JAX_COMPILATION_CACHE_DIR": str(folder / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
    }
    if sys.dont_write_bytecode:  # an installed package has bytecode, and does not compile its sources at each start
        environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    return in_fresh_process(first_result, platform, layers, options, environment=environment)


def _row(name: str, starts: list[FirstResult], baseline: list[FirstResult]) -> Overhead:
    seconds = [each.seconds for each in starts]
    timed = {
        "first_result": timing.times_of(seconds),
        "import": timing.times_of([each.import_seconds for each in starts]),
        "ratio": timing.ratio_of(seconds, [each.seconds for each in baseline]),
    }
    return Overhead(name, timed, {"compiles": max(each.compiles for each in starts)})
