"""Compiles a job for each contender, cold, and as a whole or as one device's share."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from jaxlib.mlir import ir

import hlotool
from hlotool.bench.measuring.harness import BenchSettings
from hlotool.bench.measuring.share import COMPILER_OPTIONS, share_of
from hlotool.bench.results import Counted
from hlotool.bench.workloads.workload import Job
from hlotool.driver import pipeline
from hlotool.driver.verification.inspector import Inspector
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.hlo import parser, traffic


@dataclass(frozen=True)
class Compiled:
    executable: Any
    seconds: float  # to trace, lower and compile
    compiler: LoweredCompiler
    module: ir.Module | None = None
    outcome: pipeline.Outcome | None = None

    def counts(self) -> Counted:
        compiled = parser.parse(self.executable.as_text())
        found = traffic.count(compiled, self.executable.memory_analysis(), self.compiler.target.platform)
        return Counted(
            found.kernels, found.collectives, found.memory, found.wire, found.arguments, found.outputs, found.scratch
        )

    def as_share(self, device: Any) -> "Compiled":
        share = share_of(self.module, self.compiler)
        executable = ModuleCompiler(Target.of((device,)), options=COMPILER_OPTIONS).compile(share)
        return replace(self, executable=executable, module=share)


def with_jax(job: Job, decorator: Callable[[Any], Any] = lambda function: function) -> Compiled:
    start = _cold_start()
    compiler = LoweredCompiler(jax.jit(decorator(job.function)).lower(*job.shapes))
    executable = compiler.compile(compiler.module)
    return Compiled(executable, time.perf_counter() - start, compiler, compiler.module)


def with_hlotool(job: Job, options: Settings, inspector: Inspector | None = None) -> Compiled:
    """What `hlotool.jit` does on a miss, with the outcome kept. On a GPU, that would then time it as this run does."""
    start = _cold_start()
    compiler = LoweredCompiler(jax.jit(job.function).lower(*job.shapes))
    outcome = pipeline.optimize(compiler.module, compiler, options, inspector)
    return Compiled(outcome.chosen.executable, time.perf_counter() - start, compiler, outcome.chosen.module, outcome)


def with_tuning(job: Job, settings: BenchSettings) -> Compiled:
    start = _cold_start()
    function = hlotool.jit(job.function, cache=False, tune=True, tune_budget=settings.tune_budget, **settings.options)
    lowered = function.lower(*job.shapes)
    return Compiled(lowered.compile(), time.perf_counter() - start, LoweredCompiler(lowered))


def copying(inputs: Sequence[jax.Array]) -> Compiled:
    """One pass over the first argument, which no program that reads and writes as much can beat."""
    start = time.perf_counter()
    lowered = jax.jit(lambda first, *_: first.copy()).lower(*inputs)
    return Compiled(lowered.compile(), time.perf_counter() - start, LoweredCompiler(lowered))


def copying_each_step(inputs: Sequence[jax.Array], fields: int, steps: int) -> Compiled:
    """Reads and writes the first arguments once a step. It changes their sign, since XLA would delete a true copy."""

    def passes(*arrays: jax.Array) -> list[jax.Array]:
        return jax.lax.fori_loop(0, steps, lambda _, state: [-field for field in state], list(arrays[:fields]))

    start = time.perf_counter()
    lowered = jax.jit(passes).lower(*inputs)
    return Compiled(lowered.compile(), time.perf_counter() - start, LoweredCompiler(lowered))


def exchanging(job: Job, inputs: Sequence[jax.Array]) -> Compiled:
    """One bare all_to_all of the first argument, among the devices of one mesh axis."""
    start, axis, spec = time.perf_counter(), job.mesh.axis_names[0], job.arguments[0].spec

    def exchange(block: jax.Array) -> jax.Array:
        parts = block.reshape(job.mesh.shape[axis], -1)
        return jax.lax.all_to_all(parts, axis, 0, 0, tiled=True).reshape(block.shape)

    on_blocks = jax.shard_map(exchange, mesh=job.mesh, in_specs=spec, out_specs=spec, check_vma=False)
    lowered = jax.jit(lambda first, *_: on_blocks(first)).lower(*inputs)
    return Compiled(lowered.compile(), time.perf_counter() - start, LoweredCompiler(lowered))


@contextmanager
def cold_compiles(device: Any) -> Iterator[None]:
    """Turns JAX's disk cache off, and starts the compiler so that the first contender does not pay for that."""
    was_enabled = jax.config.jax_enable_compilation_cache
    _enable_disk_cache(False)
    try:
        shape = jax.ShapeDtypeStruct((8,), "complex64", sharding=jax.sharding.make_single_device_sharding(device))
        jax.jit(lambda x: jax.numpy.fft.fft(x * x)).lower(shape).compile()
        yield
    finally:
        _enable_disk_cache(was_enabled)


def _enable_disk_cache(enabled: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", enabled)
    compilation_cache.reset_cache()  # JAX reads the setting once


def _cold_start() -> float:
    jax.clear_caches()
    return time.perf_counter()
