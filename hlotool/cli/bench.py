"""`hlotool bench`."""

import json
import sys
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hlotool import writing
from hlotool.cli.common import ExactOption, KernelsOption, OverlapOption, TargetOption, check_kernels, configure_jax
from hlotool.errors import HlotoolError

if TYPE_CHECKING:
    from hlotool.bench.output.gains import Gain

EXAMPLES = "Example: hlotool bench pencil_ifft pencil_fft --format markdown"


class Format(StrEnum):
    TABLE = auto()
    MARKDOWN = auto()
    JSON = auto()


def bench(
    workloads: Annotated[
        list[str] | None, typer.Argument(help="Workloads, or groups of them. Default: core and variants. See --list.")
    ] = None,
    target: TargetOption = None,
    size: Annotated[int | None, typer.Option(min=1, help="The grid's edge. Default: each workload's own.")] = None,
    runs: Annotated[int | None, typer.Option(min=1, help="Timed rounds. Default: 15 for a workload.")] = None,
    share: Annotated[bool, typer.Option("--share", help="Run one device's share, as on a single GPU.")] = False,
    tune: Annotated[bool, typer.Option("--tune", help="Add hlotool.jit(tune=True) as a contender.")] = False,
    tune_budget: Annotated[float, typer.Option(min=0.1, help="Seconds of tuning for each workload.")] = 10.0,
    peer: Annotated[bool, typer.Option(help="Add Enzyme-JAX and Devito as contenders if they are installed.")] = True,
    layers: Annotated[int, typer.Option(min=1, help="The transformer's depth in cost and warm_start.")] = 24,
    exact: ExactOption = False,
    overlap: OverlapOption = False,
    kernels: KernelsOption = None,
    output_format: Annotated[Format, typer.Option("--format", help="How to print the results.")] = Format.TABLE,
    brief: Annotated[bool, typer.Option("--brief", help="Leave out the tables of each contender.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Check kernels and time the core workloads, in 8 minutes. Writes two files.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="NAME", help="Of those files. Default: hlotool-check.")
    ] = None,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Also draw the gains as a chart.")] = None,
    saved: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="FILE.json", help="Run nothing, and draw this saved run. May be repeated."),
    ] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Name the workloads and exit.")] = False,
) -> None:
    """Check hlotool's results against jax.jit's, then time both. With a GPU model, count in place of timing."""
    configure_jax(target)
    check_kernels(kernels, exact)
    if output and not check:
        raise HlotoolError("--output names the files of --check. For other runs, redirect --format json.")
    if check and (exact or kernels is not None):
        raise HlotoolError("--check runs with kernels and without. Leave out --exact, --kernels and --no-kernels.")
    if saved and (workloads or check or not chart):
        raise HlotoolError("--from draws saved runs and runs nothing. Give it --chart, and no workload or --check.")
    if chart:
        if chart.suffix.lower() != ".svg":
            raise HlotoolError(f"a chart is an SVG file, so its name must end in .svg, unlike {chart}.")
        writing.check_writable(chart)
    from hlotool.bench import suite
    from hlotool.bench.check import files_of
    from hlotool.bench.measuring.harness import BenchSettings
    from hlotool.bench.output import gains, render

    if list_only:
        render.list_workloads()
        return
    if saved and chart:
        _draw(gains.in_files(saved), chart)
        return
    settings = BenchSettings(
        target,
        size,
        runs,
        share,
        tune,
        tune_budget,
        peer,
        layers,
        {"exact": exact, "overlap": overlap, "kernels": kernels},
        check,
    )
    output = (output or Path("hlotool-check")) if check else None
    results = suite.run(workloads or [], settings, output, for_chart=chart is not None)
    render.FORMATS[output_format](results, brief or check)
    if output:
        print("Wrote {} and {}.".format(*files_of(output)), file=sys.stderr)
    if results.faults:
        raise HlotoolError(f"results differ from jax.jit's, or are missing, in: {', '.join(results.faults)}")
    if chart:
        _draw(gains.in_document(json.loads(render.json_of(results))), chart)


def _draw(gains: list["Gain"], path: Path) -> None:
    from hlotool.bench.output import chart

    if not gains:
        raise HlotoolError("every workload was skipped, so there is no gain to draw.")
    writing.write_text(path, chart.svg_of(gains))
    print(f"Wrote {path}.", file=sys.stderr)
