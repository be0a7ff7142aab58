"""One workload, from compiling to figures."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from hlotool.bench import builds, contest
from hlotool.bench.builds import Compiled
from hlotool.bench.machine import Machine
from hlotool.bench.progress import Progress
from hlotool.bench.results import BASELINE, DEFAULT, OK, SKIPPED, TUNED, Contender, WorkloadResult
from hlotool.bench.settings import BenchSettings
from hlotool.bench.workload import Job, Workload
from hlotool.errors import Declined, HlotoolError, first_line

Builders = Mapping[str, Callable[[Job], Compiled]]


@dataclass(frozen=True)
class Contest:
    workload: Workload
    machine: Machine
    settings: BenchSettings
    progress: Progress

    @property
    def size(self) -> int:
        return self.workload.size_on(self.machine.platform, self.settings.size)

    @property
    def as_share(self) -> bool:
        count = self.workload.device_count
        return count > len(self.machine.devices) or (self.settings.share and count > 1)

    def job(self, size: int) -> Job:
        devices = self.machine.planning_devices(self.workload.device_count)
        return Job(self.workload, self.workload.arguments(size, self.machine.platform), devices)

    def against_jax(self, builders: Builders) -> tuple[dict[str, Compiled], dict[str, Contender]]:
        """Compiles, checks and times jax.jit and these contenders."""
        if self.workload.needs:
            importlib.import_module(self.workload.needs)  # or jax.jit's compile time would include that
        job, compiled = self.job(self.size), {}
        with job.precision():
            for name, build in {BASELINE: builds.with_jax, **builders}.items():
                self.progress.step(f"compiling with {name}")
                compiled[name] = build(job)
            if not self.as_share:
                return compiled, contest.run(job, compiled, self.machine, False, self.settings.runs, self.progress)
            return compiled, self._as_shares(job, compiled, builders)

    def _as_shares(self, job: Job, compiled: Mapping[str, Compiled], builders: Builders) -> dict[str, Contender]:
        verdicts = {name: Contender() for name in compiled}
        if self.machine.can_run:
            self.progress.step("checking the whole program on virtual CPU devices")
            small = self.job(min(self.size, self.workload.cpu_size))
            for name, build in builders.items():
                is_same = small.arguments == job.arguments
                verdicts[name] = contest.check_on_cpu(small, compiled[name] if is_same else build(small))
        self.progress.step("cutting out one device's share")
        device = self.machine.devices[0]
        shares = {name: build.as_share(device) for name, build in compiled.items() if verdicts[name].status == OK}
        figures = contest.run(job, shares, self.machine, True, self.settings.runs, self.progress)
        return verdicts | {
            name: replace(figures[name], relative_error=verdicts[name].relative_error) for name in shares
        }


def measure(trial: Contest) -> WorkloadResult:
    workload, settings = trial.workload, trial.settings
    result = WorkloadResult(workload.name, trial.size, workload.device_count, one_share=trial.as_share)
    if workload.needs and not importlib.util.find_spec(workload.needs):
        return replace(result, skipped=f"{workload.needs} is not installed")
    builders = {DEFAULT: lambda job: builds.with_hlotool(job, settings.chosen)}
    if settings.tune and not trial.as_share:
        builders[TUNED] = lambda job: builds.with_tuning(job, settings)
    try:
        compiled, result.contenders = trial.against_jax(builders)
    except Declined as reason:
        return replace(result, skipped=f"one device's share cannot be cut out: {reason}")
    except RuntimeError as error:
        raise HlotoolError(f"XLA cannot run {workload.name} at size {trial.size}: {first_line(error)}") from None
    if settings.tune and trial.as_share:
        result.contenders[TUNED] = Contender(SKIPPED, "tuning needs all the devices")
    outcome = compiled[DEFAULT].outcome
    assert outcome is not None
    result.rewrites = list(dict.fromkeys(event.rewrite for event in outcome.chosen.log.fired))
    result.fallback = outcome.failure
    return result
