"""`hlotool bench`."""

from enum import StrEnum, auto
from typing import Annotated

import typer

from hlotool.cli.common import ExactOption, OverlapOption, TargetOption, configure_jax
from hlotool.errors import HlotoolError

EXAMPLES = "Example: hlotool bench pencil_ifft pencil_fft --format markdown"


class Format(StrEnum):
    TABLE = auto()
    MARKDOWN = auto()
    JSON = auto()


def bench(
    workloads: Annotated[list[str] | None, typer.Argument(help="Default: all. See --list.")] = None,
    target: TargetOption = None,
    size: Annotated[int | None, typer.Option(min=16, help="The grid's edge. Default: each workload's own.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="Timed rounds.")] = 15,
    share: Annotated[bool, typer.Option("--share", help="Run one device's share, as on a single GPU.")] = False,
    exact: ExactOption = False,
    overlap: OverlapOption = False,
    output_format: Annotated[Format, typer.Option("--format", help="How to print the results.")] = Format.TABLE,
    list_only: Annotated[bool, typer.Option("--list", help="Name the workloads and exit.")] = False,
) -> None:
    """Check hlotool's results against jax.jit's, then time both. With h100 or a100, count in place of timing."""
    configure_jax(target)
    from hlotool.bench import render, suite
    from hlotool.rewrite.plan import Options

    if list_only:
        render.list_workloads()
        return
    results = suite.run(workloads or [], suite.Settings(target, size, runs, share, Options(exact, overlap)))
    render.FORMATS[output_format](results)
    if wrong := [result.workload for result in results.workloads if result.is_wrong]:
        raise HlotoolError(f"results differ from jax.jit's in: {', '.join(wrong)}")
