"""Enzyme-JAX as a contender. It can abort, so it runs in a process of its own, interleaved there with jax.jit."""

import importlib.util

from hlotool.bench import builds, catalog
from hlotool.bench.isolation import ChildFailed, in_fresh_process
from hlotool.bench.machine import machine_for
from hlotool.bench.measure import Trial
from hlotool.bench.progress import Progress
from hlotool.bench.results import FAILED, PEER, Contender
from hlotool.bench.settings import Settings

_TIMEOUT_SECONDS = 600


def is_installed() -> bool:
    return importlib.util.find_spec("enzyme_ad") is not None


def measure(trial: Trial) -> Contender:
    trial.progress.step(f"running {PEER} in a process of its own")
    try:
        return in_fresh_process(_measure_here, trial.workload.name, trial.settings, timeout=_TIMEOUT_SECONDS)
    except ChildFailed as failure:
        return Contender(FAILED, str(failure))


def _measure_here(name: str, settings: Settings) -> Contender:
    machine = machine_for(settings.target)
    decorator = importlib.import_module("enzyme_ad.jax").enzyme_jax_ir()
    trial = Trial(catalog.WORKLOADS[name], machine, settings, Progress(name))
    with builds.cold_compiles(machine.devices[0]):
        _, contenders = trial.against_jax({PEER: lambda job: builds.with_jax(job, decorator)})
    return contenders[PEER]
