"""One workload against jax.jit: compiles each contender, checks its result, and times those that are right."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import jax
import numpy as np

from hlotool.bench.measuring import arrays, builds, timing
from hlotool.bench.measuring.builds import Compiled
from hlotool.bench.measuring.harness import Harness
from hlotool.bench.results import (
    BASELINE,
    COPY,
    DEFAULT,
    EXCHANGE,
    NO_KERNELS,
    OK,
    SKIPPED,
    STEP_COPY,
    TUNED,
    WITH_KERNELS,
    WRONG,
    Contender,
    Timings,
    WorkloadResult,
)
from hlotool.bench.workloads.stencils import GridSolver
from hlotool.bench.workloads.workload import Job, TooLarge, Workload
from hlotool.driver.verification import memory
from hlotool.errors import Declined, HlotoolError, first_line
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.xla.compiling.lowered import LoweredCompiler
from hlotool.xla.devices import targets

ROUNDS = 15

Builders = Mapping[str, Callable[[Job], Compiled]]


class Rival(Protocol):
    """The same computation outside JAX, set up for given inputs."""

    compile_seconds: float

    def result(self) -> Any: ...

    def sample(self) -> float:
        """Runs once, and gives the seconds."""


@dataclass(frozen=True)
class Contest:
    workload: Workload
    harness: Harness
    rivals: Mapping[str, Callable[[Sequence[jax.Array]], Rival]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.workload.size_on(self.harness.machine.platform, self.harness.settings.size)

    @property
    def as_share(self) -> bool:
        count = self.workload.device_count
        return count > len(self.harness.machine.devices) or (self.harness.settings.share and count > 1)

    def measure(self) -> WorkloadResult:
        workload, settings = self.workload, self.harness.settings
        result = WorkloadResult(workload.name, self.size, workload.device_count, one_share=self.as_share)
        if obstacle := workload.obstacle():
            return replace(result, skipped=obstacle)
        options = {DEFAULT: settings.chosen}
        if settings.check:
            options |= {WITH_KERNELS: Settings(kernels=True), NO_KERNELS: Settings(kernels=False)}
        inspector = self.harness.machine.inspector
        builders: dict[str, Callable[[Job], Compiled]] = {
            name: partial(builds.with_hlotool, options=each, inspector=inspector) for name, each in options.items()
        }
        if settings.tune and not self.as_share:
            builders[TUNED] = lambda job: builds.with_tuning(job, settings)
        try:
            compiled, result.contenders = self.against_jax(builders)
        except Declined as reason:
            return replace(result, skipped=f"one device's share cannot be cut out: {reason}")
        except RuntimeError as error:
            raise HlotoolError(f"XLA cannot run {workload.name} at size {self.size}: {first_line(error)}") from None
        if settings.tune and self.as_share:
            result.contenders[TUNED] = Contender(SKIPPED, "tuning needs all the devices")
        outcome = compiled[DEFAULT].outcome
        assert outcome is not None
        result.rewrites = outcome.chosen.log.rewrites
        result.fallback = outcome.failure
        return result

    def against_jax(self, builders: Builders) -> tuple[dict[str, Compiled], dict[str, Contender]]:
        """Compiles, checks and times jax.jit and these contenders."""
        if self.workload.needs:
            importlib.import_module(self.workload.needs)  # or jax.jit's compile time would include that
        job, compiled = self._job(self.size), {}
        with job.precision():
            for name, build in {BASELINE: builds.with_jax, **builders}.items():
                self.harness.step(f"compiling with {name}")
                compiled[name] = build(job)
            return compiled, self._as_shares(job, compiled, builders) if self.as_share else self._run(job, compiled)

    def _job(self, size: int) -> Job:
        devices = self.harness.machine.planning_devices(self.workload.device_count)
        return self.workload.job(size, self.harness.machine.platform, devices)

    def _as_shares(self, job: Job, compiled: Mapping[str, Compiled], builders: Builders) -> dict[str, Contender]:
        """A share computes meaningless values, so the whole program is checked first."""
        verdicts = {name: Contender() for name in compiled}
        if self.harness.machine.can_run:
            self.harness.step("checking the whole program on virtual CPU devices")
            small = self._job(min(self.size, self.workload.cpu_size))
            for name, build in builders.items():
                is_same = small.arguments == job.arguments
                verdicts[name] = check_on_cpu(small, compiled[name] if is_same else build(small))
        self.harness.step("cutting out one device's share")
        device = self.harness.machine.devices[0]
        shares = {name: build.as_share(device) for name, build in compiled.items() if verdicts[name].status == OK}
        for name, figures in self._run(job, shares).items():
            verdicts[name] = replace(figures, relative_error=verdicts.get(name, figures).relative_error)
        return verdicts

    def _run(self, job: Job, compiled: Mapping[str, Compiled]) -> dict[str, Contender]:
        contenders = {name: Contender(counted=build.counts()) for name, build in compiled.items()}
        if not self.harness.machine.can_run:
            return contenders
        devices = self.harness.machine.devices[: 1 if self.as_share else self.workload.device_count]
        self._require_memory(contenders, Target.of(devices))
        inputs = arrays.random_inputs(job, _shard_shapes(job, devices[0]) if self.as_share else job.shapes)

        def sample(build: Compiled) -> float:
            return timing.seconds_of(lambda: jax.block_until_ready(build.executable(*inputs)))

        rivals = {name: set_up(inputs) for name, set_up in self.rivals.items()}
        if self.as_share:
            for build in compiled.values():
                sample(build)  # a warm-up, which whole programs get from their check
        else:
            self.harness.step("checking results")
            expected = compiled[BASELINE].executable(*inputs)
            for name in compiled.keys() - {BASELINE}:
                contenders[name] = judged(contenders[name], compiled[name].executable(*inputs), expected)
            contenders |= {name: judged(Contender(), rival.result(), expected) for name, rival in rivals.items()}
            del expected
        if isinstance(solver := self.workload, GridSolver):
            copy = builds.copying_each_step(inputs, solver.fields, solver.steps)
            compiled, contenders[STEP_COPY] = {**compiled, STEP_COPY: copy}, Contender(counted=copy.counts())
            sample(copy)  # a warm-up
        if self.harness.settings.check:
            compiled, contenders[COPY] = {**compiled, COPY: builds.copying(inputs)}, Contender()
            if not self.as_share and any(each.counted and each.counted.collectives for each in contenders.values()):
                compiled, contenders[EXCHANGE] = {**compiled, EXCHANGE: builds.exchanging(job, inputs)}, Contender()
        samplers: dict[str, Callable[[], float]] = {name: partial(sample, build) for name, build in compiled.items()}
        samplers |= {name: rival.sample for name, rival in rivals.items()}
        right = {name: sampler for name, sampler in samplers.items() if contenders[name].status == OK}
        samples = timing.interleaved(right, ROUNDS, self.harness)
        for name, seconds in samples.items():
            compile_seconds = rivals[name].compile_seconds if name in rivals else compiled[name].seconds
            contenders[name].timed = Timings(
                compile_seconds,
                compile_seconds / compiled[BASELINE].seconds,
                timing.times_of(seconds),
                timing.ratio_of(samples[BASELINE], seconds),
            )
        return contenders

    def _require_memory(self, contenders: Mapping[str, Contender], target: Target) -> None:
        """The check holds two results at once."""
        counts = [contender.counted for contender in contenders.values() if contender.counted]
        needed = max(each.argument_bytes + 2 * each.output_bytes + each.scratch_bytes for each in counts)
        if lack := memory.shortfall(target, needed):
            raise TooLarge(
                f"at this size {self.workload.name} {lack}. Pass a smaller --size, or count it with --target h100."
            )


def check_on_cpu(job: Job, build: Compiled) -> Contender:
    """Runs a whole multi-device module on virtual CPU devices, whichever devices it was made for."""
    job = replace(job, devices=targets.by_name("cpu", job.workload.device_count).devices)
    compiler = LoweredCompiler(jax.jit(job.function).lower(*job.shapes))
    inputs = arrays.random_inputs(job, job.shapes)
    expected = compiler.compile(compiler.module)(*inputs)
    is_untouched = build.outcome is not None and not build.outcome.is_rewritten
    return judged(Contender(), expected if is_untouched else compiler.compile(build.module)(*inputs), expected)


def judged(contender: Contender, actual: Any, expected: Any) -> Contender:
    """By the worst array of a tree, so that a large one cannot hide a small one. Integers must be equal."""
    errors = [
        (arrays.relative_error(got, wanted), 0 if wanted.dtype.kind in "biu" else arrays.TOLERANCES[wanted.dtype.name])
        for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    ]
    error, allowed = max(errors, key=lambda pair: (not pair[0] <= pair[1], pair[0]))
    if error <= allowed:
        return replace(contender, relative_error=error)
    reason = f"its relative error is {error:.1e}, and {allowed:.0e} is allowed"
    return replace(contender, status=WRONG, reason=reason, relative_error=error if np.isfinite(error) else None)


def _shard_shapes(job: Job, device: Any) -> list[jax.ShapeDtypeStruct]:
    sharding = jax.sharding.make_single_device_sharding(device)
    return [jax.ShapeDtypeStruct(x.sharding.shard_shape(x.shape), x.dtype, sharding=sharding) for x in job.shapes]
