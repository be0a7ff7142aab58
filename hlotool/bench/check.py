"""`hlotool bench --check`: the cases, and then the workloads for as long as its time lasts, saved after each."""

import time
from dataclasses import asdict, replace
from pathlib import Path

from hlotool import writing
from hlotool.bench import builds, cases, catalog, render
from hlotool.bench.contest import Contest
from hlotool.bench.harness import BenchSettings, Harness, show_in_terminal
from hlotool.bench.machine import Machine
from hlotool.bench.results import BASELINE, FAILED, Contender, Results, WorkloadResult
from hlotool.bench.workload import TooLarge, Workload
from hlotool.errors import HlotoolError, first_line

_LAST_START_SECONDS = 6 * 60  # of a workload, so that the run ends within 8 minutes


def files_of(name: Path) -> tuple[Path, Path]:
    stem = name.with_suffix("") if name.suffix in (".json", ".html") else name
    return Path(f"{stem}.json"), Path(f"{stem}.html")


def run(workloads: list[Workload], machine: Machine, settings: BenchSettings, name: Path) -> Results:
    if not machine.can_run:
        raise HlotoolError(f"--check runs programs, and --target {machine.target} can only count. Leave it out.")
    results = Results(machine.description(catalog.uses_libraries(workloads)), asdict(settings))
    start = time.monotonic()
    data, page = files_of(name)
    for path in (data, page):
        writing.check_writable(path)

    def save() -> None:
        """A faulty kernel can end the process."""
        writing.write_text(data, render.json_of(results))
        writing.write_text(page, render.page_of(results))

    try:
        with builds.cold_compiles(machine.devices[0]):
            for case in cases.CASES:
                Harness(machine, settings, case.name).step("checking")
                results.cases.append(cases.checked(case, machine))
                save()
            for index, workload in enumerate(workloads, 1):
                contest = Contest(workload, Harness(machine, settings, f"[{index}/{len(workloads)}] {workload.name}"))
                is_late = time.monotonic() - start > _LAST_START_SECONDS
                results.workloads.append(_skipped(contest, "the time ran out") if is_late else _measured(contest))
                save()
    finally:
        show_in_terminal("")
    return results


def _measured(contest: Contest) -> WorkloadResult:
    """At half the size, if it does not fit."""
    try:
        return contest.measure()
    except TooLarge as error:
        settings, size = contest.harness.settings, contest.size // 2
        if settings.size or size % contest.workload.size_step:
            return _skipped(contest, str(error).rstrip("."))
        return _measured(replace(contest, harness=replace(contest.harness, settings=replace(settings, size=size))))
    except Exception as error:
        return replace(_skipped(contest, "it failed"), contenders={BASELINE: Contender(FAILED, first_line(error))})


def _skipped(contest: Contest, reason: str) -> WorkloadResult:
    workload = contest.workload
    return WorkloadResult(workload.name, contest.size, workload.device_count, reason, contest.as_share)
