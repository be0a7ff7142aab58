"""What several commands share."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from hlotool.errors import HlotoolError

if TYPE_CHECKING:
    from rich.console import Console

    from hlotool.report.report import Report

CHECK_FAILED = 3  # 1 is an error, and 2 a wrong command line
_PIPED_WIDTH = 160

TargetOption = Annotated[
    str | None,
    typer.Option(
        metavar="cpu|gpu|h100|a100|t4",
        help="Attached devices, or a GPU model to compile for with none present. Default: GPUs if attached.",
    ),
]
ExactOption = Annotated[bool, typer.Option("--exact", help="Allow only rewrites that reorder no arithmetic.")]
OverlapOption = Annotated[
    bool, typer.Option("--overlap", help="On GPUs, cut exchanges into chunks that overlap with compute.")
]
KernelsOption = Annotated[
    bool | None,
    typer.Option("--kernels/--no-kernels", help="Generate FFT and stencil kernels. Default: where they win."),
]
SavedKernelsOption = Annotated[
    bool, typer.Option("--kernels/--no-kernels", help="Call generated kernels, which only hlotool can run.")
]
ReportOption = Annotated[
    list[Path] | None,
    typer.Option("--report", metavar="FILE", help="Write a full report: .html, .md or .json. May be repeated."),
]
EntryOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The entry function. Default: main, or the only one nothing calls.")
]
CacheDirOption = Annotated[
    Path | None, typer.Option("--cache-dir", help="Default: HLOTOOL_CACHE_DIR, or the platform's folder for caches.")
]
NoCacheOption = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")]
StrictTacticsOption = Annotated[
    bool, typer.Option("--strict-tactics", help="Fail on any site that the tactic file does not pin.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def configure_jax(target: str | None) -> None:
    """Has an effect only before JAX is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if target not in (None, "gpu"):
        os.environ["JAX_PLATFORMS"] = "cpu"
    # With the CUDA plugin but not its libraries, JAX logs a traceback and carries on.
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.CRITICAL)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    is_piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, soft_wrap=True, width=_PIPED_WIDTH if is_piped else None, highlight=False)


@contextmanager
def working(activity: str) -> Iterator[None]:
    if sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        with console(stderr=True).status(activity):
            yield
    else:
        yield


def is_same_file(first: Path, second: Path) -> bool:
    return Path("-") not in (first, second) and os.path.realpath(first) == os.path.realpath(second)


def check_one_pipe(before: Path, after: Path) -> None:
    if before == after == Path("-"):
        raise HlotoolError("only one of the two programs can come from standard input. Give the other as a file.")


def check_strict_tactics(is_strict: bool, tactics: Path | None) -> None:
    if is_strict and tactics is None:
        raise HlotoolError("--strict-tactics needs a tactic file. Give one with --tactics.")


def check_kernels(kernels: bool | None, exact: bool) -> None:
    if kernels and exact:
        raise HlotoolError("generated kernels reorder arithmetic, which --exact forbids. Leave out one of the two.")


def check_reports(reports: Sequence[Path] | None, programs: Sequence[Path]) -> None:
    from hlotool.report.formats import check_destination

    for path in reports or []:
        check_destination(path)
        if any(is_same_file(path, program) for program in programs):
            raise HlotoolError(f"the report would replace the program in {path}. Give --report another path.")


def save_reports(report: "Report", paths: Sequence[Path] | None) -> None:
    for path in paths or []:
        with working("Writing the report"):
            report.save(path)


def say_written(console: "Console", paths: Sequence[object], ending: str = "") -> None:
    from hlotool.report.tables import printable

    if paths:
        console.print(f"Wrote {printable(', '.join(map(str, paths)))}{ending}", markup=False, emoji=False)


def fail_check(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(CHECK_FAILED)
