"""`hlotool bench --check`: cases and workloads, the most telling first, for as long as its time lasts.

They run in another process, which is started again after one that takes it down.
"""

import pickle
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from hlotool import writing
from hlotool.bench import cases
from hlotool.bench.measuring import builds
from hlotool.bench.measuring.contest import Contest
from hlotool.bench.measuring.harness import BenchSettings, Harness, show_in_terminal
from hlotool.bench.measuring.isolation import ChildFailed, in_fresh_process
from hlotool.bench.measuring.machine import Machine, machine_for
from hlotool.bench.output import render
from hlotool.bench.results import BASELINE, FAILED, SKIPPED, CaseResult, Contender, Results, WorkloadResult
from hlotool.bench.workloads import catalog
from hlotool.bench.workloads.workload import TooLarge, Workload
from hlotool.errors import HlotoolError, first_line

_LAST_START_SECONDS = 6 * 60  # of a step, so that the run ends within 8 minutes
_HANGING_SECONDS = 5 * 60  # after that
_TELLING = ("three axes of a box", "fft_rows", "steps_small", "real", "pencil_ifft", "steps_large", "fft_columns")
_LATE = "the time ran out"


def files_of(name: Path) -> tuple[Path, Path]:
    stem = name.with_suffix("") if name.suffix in (".json", ".html") else name
    return Path(f"{stem}.json"), Path(f"{stem}.html")


def run(workloads: list[Workload], machine: Machine, settings: BenchSettings, name: Path) -> Results:
    if not machine.can_run:
        raise HlotoolError(f"--check runs programs, and --target {machine.target} can only count. Leave it out.")
    results = Results(machine.description(catalog.uses_libraries(workloads)), asdict(settings))
    for path in files_of(name):
        writing.check_writable(path)
    steps = [*(case.name for case in cases.CASES), *(workload.name for workload in workloads)]
    steps.sort(key=lambda step: _TELLING.index(step) if step in _TELLING else len(_TELLING))
    last_start = time.time() + _LAST_START_SECONDS
    with tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        (progress := Path(folder, "progress")).write_bytes(pickle.dumps(results))
        while _done(results) < len(steps):
            failure, patience = None, max(last_start - time.time(), 0) + _HANGING_SECONDS
            try:
                arguments = steps, machine.target, settings, last_start, name, progress
                in_fresh_process(_work, *arguments, timeout=patience, shows_progress=True)
            except ChildFailed as error:
                failure = str(error)
            finally:
                show_in_terminal("")
            results = pickle.loads(progress.read_bytes())
            if failure and _done(results) < len(steps):
                _add(results, _unrun(steps[_done(results)], Harness(machine, settings, ""), failure), name, progress)
    return results


def _work(
    steps: list[str], target: str, settings: BenchSettings, last_start: float, name: Path, progress: Path
) -> None:
    machine, results = machine_for(target), pickle.loads(progress.read_bytes())
    with builds.cold_compiles(machine.devices[0]):
        for number, step in list(enumerate(steps, 1))[_done(results) :]:
            harness = Harness(machine, settings, f"[{number}/{len(steps)}] {step}")
            _add(results, _unrun(step, harness) if time.time() > last_start else _ran(step, harness), name, progress)


def _done(results: Results) -> int:
    return len(results.cases) + len(results.workloads)


def _add(results: Results, found: CaseResult | WorkloadResult, name: Path, progress: Path) -> None:
    """Saves both files, so that a run may be stopped at any time."""
    if isinstance(found, CaseResult):
        results.cases.append(found)
    else:
        results.workloads.append(found)
    progress.write_bytes(pickle.dumps(results))
    for path, text in zip(files_of(name), (render.json_of(results), render.page_of(results)), strict=True):
        writing.write_text(path, text)


def _ran(step: str, harness: Harness) -> CaseResult | WorkloadResult:
    if step in catalog.WORKLOADS:
        return _measured(Contest(catalog.WORKLOADS[step], harness))
    harness.step("checking")
    return cases.checked(next(case for case in cases.CASES if case.name == step), harness.machine)


def _unrun(step: str, harness: Harness, failure: str = "") -> CaseResult | WorkloadResult:
    """Without a failure, its turn came too late."""
    if step not in catalog.WORKLOADS:
        return CaseResult(step, Contender(FAILED, failure) if failure else Contender(SKIPPED, _LATE))
    contest = Contest(catalog.WORKLOADS[step], harness)
    return _failed(contest, failure) if failure else _skipped(contest, _LATE)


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
        return _failed(contest, first_line(error))


def _failed(contest: Contest, reason: str) -> WorkloadResult:
    return replace(_skipped(contest, "it failed"), contenders={BASELINE: Contender(FAILED, reason)})


def _skipped(contest: Contest, reason: str) -> WorkloadResult:
    workload = contest.workload
    return WorkloadResult(workload.name, contest.size, workload.device_count, reason, contest.as_share)
