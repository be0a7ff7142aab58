"""`hlotool diff`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hlotool.cli import common
from hlotool.cli.common import EntryOption, JsonOption, ReportOption, TargetOption

EXAMPLES = """\b
Examples:
  hlotool diff model.mlir model.opt.mlir --target h100 --report diff.html
  hlotool diff old.after_optimizations.txt new.after_optimizations.txt --json
  hlotool diff main.mlir branch.mlir --fail-on wire_bytes,all-gather
"""


def diff(
    before: Annotated[Path, typer.Argument(help="Anything that optimize reads, or optimized HLO.", readable=False)],
    after: Annotated[Path, typer.Argument(help="Likewise.", readable=False)],
    target: TargetOption = None,
    reports: ReportOption = None,
    as_json: JsonOption = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIGURES",
            help="Exit with 3 if one of these grew: kernels, memory_bytes, wire_bytes, scratch_bytes, collectives, "
            "a kind such as all-gather, or `regression` for any of them. `change` fails on any structural change.",
        ),
    ] = None,
    tolerance: Annotated[float, typer.Option(min=0, metavar="PERCENT", help="Growth that --fail-on allows.")] = 0,
    entry: EntryOption = None,
) -> None:
    """Compare two programs, as written and as XLA compiles them."""
    common.configure_jax(target)
    from hlotool.report import comparing, regressions
    from hlotool.report.report import findings_of, show

    watched = regressions.watched(fail_on or [])
    common.check_one_pipe(before, after)
    common.check_reports(reports, [before, after])
    with common.working("Compiling"):
        report = comparing.of_files(before, after, target, entry)
    common.save_reports(report, reports)
    if as_json:
        sys.stdout.write(report.to_json())
    else:
        console = common.console()
        show(report, console, with_lines=True)
        common.say_written(console, reports or [])
    if found := regressions.found(findings_of(report), watched, tolerance / 100):
        common.fail_check(f"regression: {'; '.join(found)}")
