"""Enzyme-JAX as a contender. It can abort, so it runs in a process of its own, interleaved there with jax.jit."""

import importlib.util
from contextlib import nullcontext

import jax

from hlotool.bench.measuring import builds
from hlotool.bench.measuring.contest import Contest
from hlotool.bench.measuring.harness import BenchSettings, Harness
from hlotool.bench.measuring.isolation import ChildFailed, in_fresh_process
from hlotool.bench.measuring.machine import machine_for
from hlotool.bench.results import FAILED, PEER, Contender
from hlotool.bench.workloads import catalog
from hlotool.bench.workloads.workload import Job

_MODULE = "enzyme_ad.jax"
_TIMEOUT_SECONDS = 600


def is_installed() -> bool:
    return importlib.util.find_spec("enzyme_ad") is not None


def measure(trial: Contest) -> Contender:
    trial.harness.step(f"running {PEER} in a process of its own")
    try:
        return in_fresh_process(_measure_here, trial.workload.name, trial.harness.settings, timeout=_TIMEOUT_SECONDS)
    except ChildFailed as failure:
        return Contender(FAILED, str(failure))


def _measure_here(name: str, settings: BenchSettings) -> Contender:
    machine = machine_for(settings.target)
    importlib.import_module(_MODULE)  # outside its compile time
    trial = Contest(catalog.WORKLOADS[name], Harness(machine, settings, name))
    with builds.cold_compiles(machine.devices[0]):
        _, contenders = trial.against_jax({PEER: _build})
    return contenders[PEER]


def _build(job: Job) -> builds.Compiled:
    """It lowers the function again on arrays of its own. Under automatic sharding those need a current mesh."""
    is_automatic = job.workload.device_count > 1 and job.workload.output is None
    with jax.set_mesh(job.mesh) if is_automatic else nullcontext():
        return builds.with_jax(job, importlib.import_module(_MODULE).enzyme_jax_ir())
