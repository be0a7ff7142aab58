"""Devito as a contender. Its code changes the floating-point mode, so the whole contest gets a process of its own."""

import importlib.util
from dataclasses import replace

from hlotool.bench.measuring import builds
from hlotool.bench.measuring.contest import Contest
from hlotool.bench.measuring.harness import BenchSettings, Harness
from hlotool.bench.measuring.isolation import ChildFailed, in_fresh_process
from hlotool.bench.measuring.machine import machine_for
from hlotool.bench.peers.devito_wave import Wave
from hlotool.bench.results import DEVITO, FAILED, Contender, WorkloadResult
from hlotool.bench.workloads import catalog, stencils

_TIMEOUT_SECONDS = 1800


def takes_part(trial: Contest) -> bool:
    is_wanted = trial.harness.settings.peer and trial.harness.machine.platform == "cpu"
    return is_wanted and trial.workload.program is stencils.acoustic and importlib.util.find_spec("devito") is not None


def measure(trial: Contest) -> WorkloadResult:
    arguments = trial.workload.name, trial.harness.settings, trial.harness.subject
    try:
        return in_fresh_process(
            _measure_here,
            *arguments,
            environment={"DEVITO_LOGGING": "ERROR", "DEVITO_LANGUAGE": "openmp"},
            timeout=_TIMEOUT_SECONDS,
            shows_progress=True,
        )
    except ChildFailed as failure:
        result = trial.measure()
        return replace(result, contenders=result.contenders | {DEVITO: Contender(FAILED, str(failure))})


def _measure_here(name: str, settings: BenchSettings, subject: str) -> WorkloadResult:
    machine = machine_for("cpu")
    with builds.cold_compiles(machine.devices[0]):
        return Contest(catalog.WORKLOADS[name], Harness(machine, settings, subject), {DEVITO: Wave}).measure()
