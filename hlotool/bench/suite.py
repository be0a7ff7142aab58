"""Runs the benchmarks that a command line names."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from hlotool.bench import check
from hlotool.bench.measuring import builds
from hlotool.bench.measuring.contest import Contest
from hlotool.bench.measuring.harness import BenchSettings, Harness, show_in_terminal
from hlotool.bench.measuring.machine import Machine, machine_for
from hlotool.bench.overheads import calls, cost, small_programs, transforms, warm_start
from hlotool.bench.peers import devito_peer, peer
from hlotool.bench.results import PEER, Results
from hlotool.bench.workloads import catalog
from hlotool.bench.workloads.workload import Workload
from hlotool.errors import HlotoolError

_OVERHEADS = {
    "cost": cost,
    "calls": calls,
    "warm_start": warm_start,
    "small_programs": small_programs,
    "transforms": transforms,
}


def run(names: Sequence[str], settings: BenchSettings, output: Path | None = None, for_chart: bool = False) -> Results:
    """`output` names the files of a check."""
    workloads, overheads = catalog.select(names or (["ladder", "core"] if output else []))
    machine = machine_for(settings.target)
    _refuse_what_cannot_work(workloads, overheads, machine, settings)
    if for_chart and not (machine.can_run and (workloads or "transforms" in overheads)):
        raise HlotoolError("--chart draws timed gains. Name workloads or transforms, with --target cpu or gpu.")
    if output:
        if overheads:
            raise HlotoolError(f"--check runs workloads only. Run {overheads[0]} without it.")
        return check.run(workloads, machine, settings, output)
    results = Results(machine.description(catalog.uses_libraries(workloads)), asdict(settings))
    try:
        with builds.cold_compiles(machine.devices[0]):
            for index, workload in enumerate(workloads, 1):
                trial = Contest(workload, Harness(machine, settings, f"[{index}/{len(workloads)}] {workload.name}"))
                result = devito_peer.measure(trial) if devito_peer.takes_part(trial) else trial.measure()
                results.workloads.append(result)
                if settings.peer and machine.can_run and not result.skipped and peer.is_installed():
                    result.contenders[PEER] = peer.measure(trial)
            for name in overheads:
                results.overheads[name] = _OVERHEADS[name].measure(Harness(machine, settings, name))
    finally:
        show_in_terminal("")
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
