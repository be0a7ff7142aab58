"""Runs the benchmarks that a command line names."""

from collections.abc import Sequence
from dataclasses import asdict

from hlotool.bench import builds, calls, catalog, cost, peer, progress, small_programs, warm_start
from hlotool.bench.machine import Machine, machine_for
from hlotool.bench.measure import Contest, measure
from hlotool.bench.progress import Progress
from hlotool.bench.results import PEER, Results
from hlotool.bench.settings import BenchSettings
from hlotool.bench.workload import Workload
from hlotool.errors import HlotoolError

_OVERHEADS = {
    "cost": cost.measure,
    "calls": calls.measure,
    "warm_start": warm_start.measure,
    "small_programs": small_programs.measure,
}


def run(names: Sequence[str], settings: BenchSettings) -> Results:
    workloads, overheads = catalog.select(names)
    machine = machine_for(settings.target)
    _refuse_what_cannot_work(workloads, overheads, machine, settings)
    results = Results(machine.description(), asdict(settings))
    try:
        with builds.cold_compiles(machine.devices[0]):
            for index, workload in enumerate(workloads, 1):
                trial = Contest(workload, machine, settings, Progress(f"[{index}/{len(workloads)}] {workload.name}"))
                results.workloads.append(result := measure(trial))
                if settings.peer and machine.can_run and not result.skipped and peer.is_installed():
                    result.contenders[PEER] = peer.measure(trial)
            for name in overheads:
                results.overheads[name] = _OVERHEADS[name](machine, settings, Progress(name))
    finally:
        progress.clear()
    return results


def _refuse_what_cannot_work(
    workloads: Sequence[Workload], overheads: Sequence[str], machine: Machine, settings: BenchSettings
) -> None:
    """Before anything runs, so that no figure is lost to it."""
    for workload in workloads:
        workload.size_on(machine.platform, settings.size)
    if settings.size is not None and not workloads:
        raise HlotoolError("--size applies to workloads only. --layers sets the size of cost and warm_start.")
    timed = [*overheads, *(["--tune"] if settings.tune else [])]
    if timed and not machine.can_run:
        raise HlotoolError(
            f"{timed[0]} takes timings, and --target {machine.target} can only count. Use --target cpu or gpu."
        )
