"""`hlotool bench`."""

from enum import StrEnum, auto
from typing import Annotated

import typer

from hlotool.cli.common import ExactOption, KernelsOption, OverlapOption, TargetOption, check_kernels, configure_jax
from hlotool.errors import HlotoolError

EXAMPLES = "Example: hlotool bench pencil_ifft pencil_fft --format markdown"


class Format(StrEnum):
    TABLE = auto()
    MARKDOWN = auto()
    JSON = auto()


def bench(
    workloads: Annotated[
        list[str] | None, typer.Argument(help="Workloads, or groups of them. Default: all. See --list.")
    ] = None,
    target: TargetOption = None,
    size: Annotated[int | None, typer.Option(min=1, help="The grid's edge. Default: each workload's own.")] = None,
    runs: Annotated[int | None, typer.Option(min=1, help="Timed rounds. Default: 15 for a workload.")] = None,
    share: Annotated[bool, typer.Option("--share", help="Run one device's share, as on a single GPU.")] = False,
    tune: Annotated[bool, typer.Option("--tune", help="Add hlotool.jit(tune=True) as a contender.")] = False,
    tune_budget: Annotated[float, typer.Option(min=0.1, help="Seconds of tuning for each workload.")] = 10.0,
    peer: Annotated[bool, typer.Option(help="Add Enzyme-JAX as a contender if it is installed.")] = True,
    layers: Annotated[int, typer.Option(min=1, help="The transformer's depth in cost and warm_start.")] = 24,
    exact: ExactOption = False,
    overlap: OverlapOption = False,
    kernels: KernelsOption = None,
    output_format: Annotated[Format, typer.Option("--format", help="How to print the results.")] = Format.TABLE,
    brief: Annotated[bool, typer.Option("--brief", help="Leave out the tables of each contender.")] = False,
    list_only: Annotated[bool, typer.Option("--list", help="Name the workloads and exit.")] = False,
) -> None:
    """Check hlotool's results against jax.jit's, then time both. With h100 or a100, count in place of timing."""
    configure_jax(target)
    check_kernels(kernels, exact)
    from hlotool.bench import render, suite
    from hlotool.bench.harness import BenchSettings

    if list_only:
        render.list_workloads()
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
    )
    results = suite.run(workloads or [], settings)
    render.FORMATS[output_format](results, brief)
    if wrong := [result.workload for result in results.workloads if result.is_wrong]:
        raise HlotoolError(f"results differ from jax.jit's in: {', '.join(wrong)}")
