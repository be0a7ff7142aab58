"""The command line. JAX is imported only inside commands, so that `--help` is quick."""

import logging
import os
import sys
import warnings
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any

import typer

import hlotool
from hlotool.errors import HlotoolError

app = typer.Typer(
    help="Makes distributed FFTs and all-to-all exchanges in JAX programs faster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TargetOption = Annotated[
    str | None,
    typer.Option(
        metavar="cpu|gpu|h100|a100",
        help="Attached devices, or a GPU model to compile for with none present. Default: GPUs if attached.",
    ),
]
ExactOption = Annotated[bool, typer.Option("--exact", help="Allow only rewrites that reorder no arithmetic.")]
OverlapOption = Annotated[
    bool, typer.Option("--overlap", help="On GPUs, cut exchanges into chunks that overlap with compute.")
]


class Format(StrEnum):
    TABLE = auto()
    MARKDOWN = auto()
    JSON = auto()


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hlotool {hlotool.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


@app.command(epilog="Example: hlotool optimize model.mlir -o faster.mlir --target h100")
def optimize(
    model: Annotated[Path, typer.Argument(help="StableHLO, as text or bytecode.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Where to write. Default: MODEL.opt.mlir. A .mlirbc file is bytecode."
        ),
    ] = None,
    target: TargetOption = None,
    exact: ExactOption = False,
    overlap: OverlapOption = False,
) -> None:
    """Rewrite a StableHLO module, and show what that saves."""
    _configure_jax(target)
    from rich.console import Console

    from hlotool import pipeline
    from hlotool.ir import files
    from hlotool.report.summary import summary
    from hlotool.rewrite.plan import Options

    if output is None:
        output = model.parent / f"{model.stem}.opt{'.mlirbc' if model.suffix == '.mlirbc' else '.mlir'}"
    files.check_writable(output)
    with Console(stderr=True).status("Compiling"):
        outcome = pipeline.optimize_file(model, target, Options(exact, overlap))
    files.save(outcome.chosen.module, output)
    console = Console(soft_wrap=True)
    console.print(summary(outcome))
    console.print(f"Wrote {output}", markup=False, highlight=False, emoji=False)


@app.command(epilog="Example: hlotool bench pencil_ifft pencil_fft --format markdown")
def bench(
    workloads: Annotated[list[str] | None, typer.Argument(help="Default: all. See --list.")] = None,
    target: TargetOption = None,
    size: Annotated[
        int | None, typer.Option(min=16, help="The grid's edge. Default: each workload's own.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Timed rounds.")] = 15,
    share: Annotated[
        bool, typer.Option("--share", help="Run one device's share, as on a single GPU.")
    ] = False,
    exact: ExactOption = False,
    overlap: OverlapOption = False,
    output_format: Annotated[
        Format, typer.Option("--format", help="How to print the results.")
    ] = Format.TABLE,
    list_only: Annotated[bool, typer.Option("--list", help="Name the workloads and exit.")] = False,
) -> None:
    """Check hlotool's results against jax.jit's, then time both. With h100 or a100, count in place of timing."""
    _configure_jax(target)
    from hlotool.bench import render, suite
    from hlotool.rewrite.plan import Options

    if list_only:
        render.list_workloads()
        return
    results = suite.run(workloads or [], suite.Settings(target, size, runs, share, Options(exact, overlap)))
    render.FORMATS[output_format](results)
    if wrong := [result.workload for result in results.workloads if result.is_wrong]:
        raise HlotoolError(f"results differ from jax.jit's in: {', '.join(wrong)}")


def _configure_jax(target: str | None) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if target not in (None, "gpu"):
        os.environ["JAX_PLATFORMS"] = "cpu"
    # With the CUDA plugin and no GPU, JAX logs a traceback and carries on.
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.CRITICAL)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="hlotool")
    except HlotoolError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
