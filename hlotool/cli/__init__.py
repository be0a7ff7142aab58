"""The command line, one command to a module. JAX is imported only inside commands, so that `--help` is quick."""

import sys
import warnings
from typing import Annotated, Any

import typer

import hlotool
from hlotool.cli import bench, optimize
from hlotool.errors import HlotoolError

app = typer.Typer(
    help="Makes distributed FFTs and all-to-all exchanges in JAX programs faster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(epilog=optimize.EXAMPLES)(optimize.optimize)
app.command(epilog=bench.EXAMPLES)(bench.bench)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hlotool {hlotool.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app(prog_name="hlotool")
    except HlotoolError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
