"""What hlotool itself costs on a large program, and how that grows with the number of ops."""

import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from hlotool.bench.measuring.harness import Harness
from hlotool.bench.measuring.isolation import in_fresh_process
from hlotool.bench.measuring.timing import seconds_of
from hlotool.bench.overheads import transformer
from hlotool.bench.results import Overhead
from hlotool.driver import pipeline
from hlotool.files import loading
from hlotool.ir import query
from hlotool.ir.emit import emit
from hlotool.ir.lift import lift
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import apply_plan, plans_for
from hlotool.xla.compiling import meter
from hlotool.xla.compiling.lowered import LoweredCompiler

GROWTH = 10


def measure(harness: Harness) -> list[Overhead]:
    variants = {"plain": harness.machine.devices[:1], "all_to_all": harness.machine.planning_devices(8)}
    return [_row(name, devices, harness.about(name)) for name, devices in variants.items()]


def _row(name: str, devices: Sequence[Any], harness: Harness) -> Overhead:
    layers, options = harness.settings.layers, harness.settings.chosen
    harness.step("compiling with hlotool")
    jax.clear_caches()
    start = time.perf_counter()
    compiler = _lowered(layers, devices)
    lowering = time.perf_counter() - start
    with meter.compilations() as compiles:
        optimizing = seconds_of(lambda: pipeline.optimize(compiler.module, compiler, options))

    plan = plans_for(replace(compiler.target, devices=()), options)[-1]  # it goes to another process
    harness.step("running the passes alone")
    ops, seconds, memory = _passes_alone(compiler, plan)
    harness.step(f"running the passes alone on {GROWTH * layers} layers")
    large_ops, large_seconds, large_memory = _passes_alone(_lowered(GROWTH * layers, devices), plan)
    timed = {
        "own_seconds": optimizing - sum(compiles),
        "xla_seconds": sum(compiles),
        # hlotool's first compilation is of the untouched module, which is all that jax.jit compiles.
        "jax_cold_seconds": lowering + compiles[0],
        "hlotool_cold_seconds": lowering + optimizing,
        "passes_seconds": seconds,
        "large_passes_seconds": large_seconds,
    }
    counted = {
        "ops": ops,
        "compiles": len(compiles),
        "large_ops": large_ops,
        "passes_bytes": memory,
        "large_passes_bytes": large_memory,
    }
    return Overhead(name, timed, counted)


def _lowered(layers: int, devices: Sequence[Any]) -> LoweredCompiler:
    function, shapes = transformer.gradient(layers, devices)
    return LoweredCompiler(jax.jit(function).lower(*shapes))


def _passes_alone(compiler: LoweredCompiler, plan: Plan) -> tuple[int, float, int]:
    """In a fresh process, whose peak memory owes nothing to tracing or to XLA."""
    with tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        path = Path(folder, "module.mlirbc")
        with path.open("wb") as file:
            compiler.module.operation.write_bytecode(file)
        return in_fresh_process(_run_passes, path, plan)


def _run_passes(path: Path, plan: Plan) -> tuple[int, float, int]:
    module = loading.load(path).module
    before, start = _peak_memory(), time.perf_counter()
    with module.context:
        graph = lift(module)
        assert graph is not None
        emit(apply_plan(graph, plan, Log()), module)
    seconds, memory = time.perf_counter() - start, _peak_memory() - before
    return sum(1 for _ in query.nested(module.operation)), seconds, memory


def _peak_memory() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would report the parent's peak.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(peak.split()[1]) << 10
