"""Checks compiled contenders against jax.jit, and then times those that are right."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from hlotool.bench import arrays, timing
from hlotool.bench.builds import Compiled
from hlotool.bench.machine import Machine
from hlotool.bench.progress import Progress
from hlotool.bench.results import BASELINE, OK, WRONG, Contender, Timings
from hlotool.bench.workload import Job
from hlotool.driver.verification import memory
from hlotool.errors import HlotoolError
from hlotool.target import Target
from hlotool.xla import targets
from hlotool.xla.lowered import LoweredCompiler

ROUNDS = 15


def run(
    job: Job, builds: Mapping[str, Compiled], machine: Machine, as_share: bool, rounds: int | None, progress: Progress
) -> dict[str, Contender]:
    """With `as_share`, the builds are shares. Their values mean nothing, so `check_on_cpu` must come first."""
    contenders = {name: Contender(counted=build.counts()) for name, build in builds.items()}
    if not machine.can_run:
        return contenders
    _require_memory(job, contenders, machine, 1 if as_share else job.workload.device_count)
    inputs = arrays.random_inputs(job, _shares(job, machine) if as_share else job.shapes)
    if not as_share:
        progress.step("checking results")
        expected = builds[BASELINE].executable(*inputs)
        for name in builds.keys() - {BASELINE}:
            contenders[name] = judged(contenders[name], builds[name].executable(*inputs), expected)
        del expected

    def sample(build: Compiled) -> float:
        return timing.seconds_of(lambda: jax.block_until_ready(build.executable(*inputs)))

    samplers = {name: partial(sample, build) for name, build in builds.items() if contenders[name].status == OK}
    if as_share:  # the check has warmed up the others
        for sampler in samplers.values():
            sampler()
    samples = timing.interleaved(samplers, rounds or ROUNDS, progress)
    for name, seconds in samples.items():
        contenders[name].timed = Timings(
            builds[name].seconds,
            builds[name].seconds / builds[BASELINE].seconds,
            timing.times_of(seconds),
            timing.ratio_of(samples[BASELINE], seconds),
        )
    return contenders


def check_on_cpu(job: Job, build: Compiled) -> Contender:
    """Runs a whole multi-device module on virtual CPU devices, whichever devices it was made for."""
    job = replace(job, devices=targets.by_name("cpu", job.workload.device_count).devices)
    compiler = LoweredCompiler(jax.jit(job.function).lower(*job.shapes))
    inputs = arrays.random_inputs(job, job.shapes)
    expected = compiler.compile(compiler.module)(*inputs)
    is_untouched = build.outcome is not None and not build.outcome.is_rewritten
    return judged(Contender(), expected if is_untouched else compiler.compile(build.module)(*inputs), expected)


def judged(contender: Contender, actual: jax.Array, expected: jax.Array) -> Contender:
    error, allowed = arrays.relative_error(actual, expected), arrays.tolerance(expected)
    if error <= allowed:
        return replace(contender, relative_error=error)
    reason = f"its relative error is {error:.1e}, and {allowed:.0e} is allowed"
    return replace(contender, status=WRONG, reason=reason, relative_error=error if np.isfinite(error) else None)


def _shares(job: Job, machine: Machine) -> Sequence[jax.ShapeDtypeStruct]:
    sharding = jax.sharding.make_single_device_sharding(machine.devices[0])
    return [
        jax.ShapeDtypeStruct(whole.sharding.shard_shape(whole.shape), whole.dtype, sharding=sharding)
        for whole in job.shapes
    ]


def _require_memory(job: Job, contenders: Mapping[str, Contender], machine: Machine, devices: int) -> None:
    """The check holds two results at once."""
    counts = [contender.counted for contender in contenders.values() if contender.counted]
    needed = max(each.argument_bytes + 2 * each.output_bytes + each.scratch_bytes for each in counts)
    if lack := memory.shortfall(Target.of(machine.devices[:devices]), needed):
        raise HlotoolError(
            f"at this size {job.workload.name} {lack}. Pass a smaller --size, or count it with --target h100."
        )
