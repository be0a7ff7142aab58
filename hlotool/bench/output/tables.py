"""Results as tables of text, in no particular output format."""

from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller
from statistics import geometric_mean, median
from typing import Any

from hlotool.bench import results
from hlotool.bench.measuring.timing import Ratio, Times, ratio_of
from hlotool.bench.results import BASELINE, DEFAULT, PEER, TUNED, Contender, Mean, Overhead, Results, WorkloadResult
from hlotool.bench.workloads import catalog
from hlotool.bench.workloads.stencils import GridSolver
from hlotool.report.tables import Table
from hlotool.units import format_bytes, format_ratio, format_seconds

_NOT_SHOWN = {results.WRONG: "wrong result", results.FAILED: "cannot run", results.SKIPPED: "skipped"}
_SHARE_NOTE = (
    "* One device's share, with exchanges among a group of one. Pack and unpack kernels run; nothing crosses a wire."
)

Figure = Callable[[WorkloadResult], float | None]


def table(title: str, columns: Sequence[str], rows: list[Any], notes: Sequence[str] = (), labels: int = 1) -> Table:
    """`labels` columns of words come before those of figures."""
    return Table(title, tuple(columns), rows, range(labels, len(columns)), "\n".join(notes))


def tables_of(found: Results, brief: bool = False) -> Iterator[Table]:
    if found.cases:
        yield _cases(found.cases)
    if found.workloads and found.machine["can_run"]:
        yield _speedups(found.workloads)
        if solvers := [result for result in found.workloads if results.STEP_COPY in result.contenders]:
            yield _stencils(solvers)
        if not brief:
            yield _times(found.workloads)
            yield _sizes(found.workloads)
    elif found.workloads:
        yield _counts(found.workloads)
    for name, rows in found.overheads.items():
        yield from _OVERHEADS[name](rows, found.settings["layers"])


def machine_line(found: Results) -> str:
    machine = found.machine
    host = f"{machine['processor']}, {machine['cores']} cores, {format_bytes(machine['memory_bytes'])}"
    devices = f"{machine['devices']} × {machine['device']}"
    if machine["target"] == "cpu":
        is_alone = not (found.overheads or found.cases) and all(result.devices == 1 for result in found.workloads)
        where = f"One CPU device on {host}" if is_alone else f"{machine['devices']} virtual CPU devices on {host}"
    else:
        where = f"{devices} with {host}" if machine["can_run"] else f"Compiled for {devices}, with none present"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    chosen = [f"--{name}" for name, is_on in found.settings["options"].items() if is_on]
    chosen += ["--no-kernels"] if found.settings["options"].get("kernels") is False else []
    chosen += [f"XLA_FLAGS={machine['xla_flags']}"] if machine["xla_flags"] else []
    return f"{where}; {machine['system']}; {versions}" + (f"; {' '.join(chosen)}." if chosen else ".")


def means(workloads: Sequence[WorkloadResult], figure: Figure) -> dict[str, Mean]:
    return {group: Mean(geometric_mean(each), len(each)) for group, each in _by_group(workloads, figure).items()}


def _by_group(workloads: Sequence[WorkloadResult], figure: Figure) -> dict[str, list[float]]:
    """Of all that ran, and of a group too if the run held that whole group and more."""
    groups = {}
    for group in ("core", "libraries", "sharded", "steps", "stencils"):
        names = {workload.name for workload in catalog.GROUPS[group]}
        if names < {result.workload for result in workloads}:
            groups[group] = [result for result in workloads if result.workload in names]
    groups["all"] = list(workloads)
    found = {group: list(filter(None, map(figure, members))) for group, members in groups.items()}
    return {group: figures for group, figures in found.items() if figures}


def speedup_means(workloads: Sequence[WorkloadResult]) -> dict[str, dict[str, Mean]]:
    """For hlotool, and for each other contender that took part."""
    optional = (results.WITH_KERNELS, results.NO_KERNELS, results.COPY, results.EXCHANGE, TUNED, PEER)
    others = (name for name in optional if any(name in result.contenders for result in workloads))
    return {name: means(workloads, methodcaller("speedup", name)) for name in (DEFAULT, *others)}


def _cases(cases: Sequence[results.CaseResult]) -> Table:
    def cells(case: results.CaseResult) -> list[str]:
        status, error = case.result.status, case.result.relative_error
        return [case.case, _NOT_SHOWN.get(status, status), str(case.kernels), "" if error is None else f"{error:.1e}"]

    notes = [f"{case.case}: {case.result.reason}." for case in cases if case.result.reason]
    headings = ["case", "result", "kernels", "error"]
    return table("Checked: generated kernels against jax.jit", headings, [*map(cells, cases)], notes, labels=2)


def _speedups(workloads: Sequence[WorkloadResult]) -> Table:
    by_name, rows = speedup_means(workloads), []
    for result in workloads:
        before, after = (result.contenders.get(name, Contender()).timed for name in (BASELINE, DEFAULT))
        medians = [format_seconds(timed.run.median) if timed else "" for timed in (before, after)]
        speedups = [_speedup(result.contenders.get(name, Contender(results.SKIPPED))) for name in by_name]
        rows.append([*_identity(result), *medians, *speedups, f"{after.compile_ratio:.1f}×" if after else ""])
    for group, own in by_name[DEFAULT].items() if len(workloads) > 1 else ():
        averages = (_mean(each.get(group), own) for each in by_name.values())
        rows.append([_mean_label(group, own), "", "", "", "", *averages, ""])
        figures = [_by_group(workloads, methodcaller("speedup", name)).get(group) for name in by_name]
        for label, show in (
            (("median", lambda x: f"{median(x):.2f}×"), ("range", _extremes)) if own.workloads > 2 else ()
        ):
            rows.append([f"{label}, {group} {own.workloads}", *[""] * 4, *(show(x) if x else "" for x in figures), ""])
    headings = ["workload", "size", "devices", BASELINE, DEFAULT, "speed-up", *list(by_name)[1:], "cold compile"]
    title = "Timed: median run, speed-up over jax.jit, and compile time over jax.jit's"
    return table(title, headings, rows, _notes(workloads))


def _stencils(solvers: Sequence[WorkloadResult]) -> Table:
    rivals = {BASELINE: "over jax.jit", results.STEP_COPY: "of a copy's speed"}
    if any(results.DEVITO in result.contenders for result in solvers):
        rivals[results.DEVITO] = "over Devito"
    names = [BASELINE, DEFAULT, *list(rivals)[1:]]

    def cells(result: WorkloadResult) -> list[str]:
        solver, state = catalog.WORKLOADS[result.workload], result.contenders[results.STEP_COPY].counted
        assert isinstance(solver, GridSolver) and state
        runs = {name: each.timed.run for name, each in result.contenders.items() if each.timed}
        shown = {name: _NOT_SHOWN[each.status] for name, each in result.contenders.items() if not each.timed}
        shown |= {name: format_seconds(run.median / solver.steps) for name, run in runs.items()}
        gains = {name: _ratio(ratio_of(runs[name].samples, runs[DEFAULT].samples)) for name in runs if DEFAULT in runs}
        figures = [*(shown.get(name, "") for name in names), *(gains.get(name, "") for name in rivals)]
        return [result.workload, format_bytes(state.output_bytes), str(solver.steps), *figures]

    headings = ["workload", "state", "steps", *names, *rivals.values()]
    return table("Timed: median time of one step, and hlotool's speed", headings, [*map(cells, solvers)])


def _times(workloads: Sequence[WorkloadResult]) -> Table:
    rows = [
        [_label(result), name, format_seconds(timed.compile_seconds), *_range(timed.run), _speedup(contender)]
        for result in workloads
        for name, contender in result.contenders.items()
        if (timed := contender.timed)
    ]
    headings = ["workload", "contender", "compile", "min", "median", "max", "spread", "speed-up"]
    return table("Timed: each contender", headings, rows, labels=2)


def _sizes(workloads: Sequence[WorkloadResult]) -> Table:
    rows = [
        [_label(result), name, *map(format_bytes, (each.argument_bytes, each.output_bytes, each.scratch_bytes))]
        for result in workloads
        for name, contender in result.contenders.items()
        if (each := contender.counted)
    ]
    return table(
        "Counted: bytes per device", ["workload", "contender", "arguments", "outputs", "scratch"], rows, labels=2
    )


def _counts(workloads: Sequence[WorkloadResult]) -> Table:
    rows = []
    for result in workloads:
        before, after = (result.contenders.get(name, Contender()).counted for name in (BASELINE, DEFAULT))
        if not (before and after):
            rows.append([*_identity(result), "skipped", *[""] * 6])
            continue
        row = [*_identity(result), f"{before.kernels} → {after.kernels}"]
        for quantity in ("memory_bytes", "wire_bytes", "scratch_bytes"):
            old, new = getattr(before, quantity), getattr(after, quantity)
            row += [format_bytes(old), format_ratio(new, old) if old or not new else f"+{format_bytes(new)}"]
        rows.append(row)
    for group, mean in means(workloads, lambda result: result.memory_ratio).items() if len(workloads) > 1 else ():
        rows.append([_mean_label(group, mean), "", "", "", "", f"{mean.value:.2f}", "", "", "", ""])
    headings = ["workload", "size", "devices", "kernels", "memory", "ratio", "wire", "ratio", "scratch", "ratio"]
    title = "Counted, not timed: jax.jit's bytes per device, and hlotool's as a ratio of them"
    return table(title, headings, rows, _notes(workloads))


def _cost(rows: Sequence[Overhead], layers: int) -> Iterator[Table]:
    compiling, growing = [], []
    for row in rows:
        timed, counted = row.timed, row.counted
        cold = timed["jax_cold_seconds"], timed["hlotool_cold_seconds"]
        spent = map(format_seconds, (timed["own_seconds"], timed["xla_seconds"], *cold))
        compiling.append([row.name, f"{counted['ops']:,}", str(counted["compiles"]), *spent, _times_as_much(*cold)])
        growing.append(
            [
                row.name,
                *_growth(counted["ops"], counted["large_ops"], "{:,}".format),
                *_growth(timed["passes_seconds"], timed["large_passes_seconds"], format_seconds),
                *_growth(counted["passes_bytes"], counted["large_passes_bytes"], format_bytes),
            ]
        )
    yield table(
        f"Timed, with ops and compiles counted: a cold compile of a {layers}-layer transformer's gradient",
        ["attention", "ops", "compiles", "in hlotool", "in XLA", "jax.jit in all", "hlotool in all", "ratio"],
        compiling,
    )
    yield table(
        "Timed, with ops and peak memory counted: every pass forced to run, at two depths",
        ["attention", "ops", "ratio", "time", "ratio", "memory", "ratio"],
        growing,
    )


def _calls(rows: Sequence[Overhead], _: int) -> Iterator[Table]:
    def cells(row: Overhead) -> list[str]:
        medians = (f"{row.timed[name].median * 1e6:.1f} µs" for name in (BASELINE, DEFAULT))
        return [row.name, *medians, _ratio(row.timed["ratio"])]

    yield table("Timed: one call of a compiled function", ["argument", BASELINE, DEFAULT, "ratio"], [*map(cells, rows)])


def _warm_start(rows: Sequence[Overhead], layers: int) -> Iterator[Table]:
    def cells(row: Overhead) -> list[str]:
        ratio, importing = row.timed["ratio"].median, format_seconds(row.timed["import"].median)
        times = _range(row.timed["first_result"])[:3]
        return [row.name, *times, importing, f"{ratio:.2f}", f"{1 / ratio:.2f}×", str(row.counted["compiles"])]

    yield table(
        f"Timed, with compiles counted: the first gradient of a {layers}-layer transformer in a fresh process",
        ["warm cache", "min", "median", "max", "of it imports", "ratio", "speed-up", "compiles"],
        [*map(cells, rows)],
    )


def _small_programs(rows: Sequence[Overhead], _: int) -> Iterator[Table]:
    def cells(row: Overhead) -> list[str]:
        return [row.name, str(row.counted["programs"]), *_range(row.timed["script"])[:3], _ratio(row.timed["ratio"])]

    yield table(
        "Timed, with programs counted: a script that compiles only small programs, from start to exit",
        ["command", "programs", "min", "median", "max", "ratio"],
        [*map(cells, rows)],
    )


def _transforms(rows: Sequence[Overhead], _: int) -> Iterator[Table]:
    medians = [{who: times.median for who, times in row.timed.items()} for row in rows]
    libraries = [who for who in medians[0] if who not in (BASELINE, DEFAULT, results.COPY)]
    rivals = {"over jax.jit": [BASELINE], "over the best library": libraries, "of a copy's speed": [results.COPY]}
    gains = {
        title: [min(map(row.__getitem__, names)) / row[DEFAULT] for row in medians]
        for title, names in rivals.items()
        if names
    }
    cells = [
        [row.name, *map(format_seconds, times.values()), *(f"{gain:.2f}×" for gain in own)]
        for row, times, *own in zip(rows, medians, *gains.values(), strict=True)
    ]
    for group in dict.fromkeys(row.group for row in rows):
        columns = [[x for x, row in zip(own, rows, strict=True) if row.group == group] for own in gains.values()]
        for label, show in (("geometric mean", lambda x: f"{geometric_mean(x):.2f}×"), ("range", _extremes)):
            cells.append([f"{label}, {group} {len(columns[0])}", *[""] * len(medians[0]), *map(show, columns)])
    yield table("Timed: median FFT on one core, and hlotool's speed", ["transform", *medians[0], *gains], cells)


_OVERHEADS = {
    "transforms": _transforms,
    "cost": _cost,
    "calls": _calls,
    "warm_start": _warm_start,
    "small_programs": _small_programs,
}


def _notes(workloads: Sequence[WorkloadResult]) -> list[str]:
    notes = [_SHARE_NOTE] if any(result.one_share for result in workloads) else []
    untouched = [result.workload for result in workloads if not (result.rewrites or result.skipped)]
    notes += [f"hlotool keeps jax.jit's program for: {', '.join(untouched)}."] if untouched else []
    for result in workloads:
        notes += [f"{result.workload} is skipped: {result.skipped}."] if result.skipped else []
        notes += [f"{result.workload}, hlotool fell back: {result.fallback}."] if result.fallback else []
        notes += [
            f"{result.workload}, {name}: {each.reason}" for name, each in result.contenders.items() if each.reason
        ]
    return notes


def _label(result: WorkloadResult) -> str:
    return result.workload + (" *" if result.one_share else "")


def _identity(result: WorkloadResult) -> list[str]:
    return [_label(result), str(result.size), f"1 of {result.devices}" if result.one_share else str(result.devices)]


def _speedup(contender: Contender) -> str:
    if contender.timed is None:
        return _NOT_SHOWN[contender.status]
    return _ratio(contender.timed.speedup)


def _ratio(ratio: Ratio) -> str:
    return f"{ratio.median:.2f}×" + (" (tie)" if ratio.is_tie and ratio.low < ratio.high else "")


def _range(times: Times) -> list[str]:
    return [*map(format_seconds, (times.min, times.median, times.max)), f"{times.spread:.0%}"]


def _extremes(figures: Sequence[float]) -> str:
    return f"{min(figures):.2f}–{max(figures):.2f}×"


def _mean_label(group: str, mean: Mean) -> str:
    return f"geometric mean, {group} {mean.workloads}"


def _mean(mean: Mean | None, own: Mean) -> str:
    if mean is None:
        return ""
    return f"{mean.value:.2f}×" + ("" if mean.workloads == own.workloads else f" (of {mean.workloads})")


def _times_as_much(small: float, large: float) -> str:
    return f"{large / small:.1f}×" if small else "–"


def _growth(small: float, large: float, show: Callable[[float], str]) -> list[str]:
    return [f"{show(small)} → {show(large)}", _times_as_much(small, large)]
