"""The command line, one command to a module. JAX is imported only inside commands, so that `--help` is quick."""

import io
import re
import sys
import warnings
from typing import Annotated, Any

import typer

import hlotool
from hlotool.cli import bench, cache, diff, doctor, interrupts, launch, noise, optimize, tactics, tune, verify
from hlotool.errors import HlotoolError

_EXAMPLES = """\b
Examples:
  hlotool run --report report.html train.py
  hlotool optimize model.mlir --target h100 --report report.html
  hlotool diff model.mlir model.opt.mlir
  hlotool verify model.mlir model.opt.mlir
"""

app = typer.Typer(
    epilog=_EXAMPLES,
    help="Makes distributed FFTs and all-to-all exchanges in JAX programs faster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run", epilog=launch.EXAMPLES, context_settings=launch.PARSING)(launch.run)
app.command(epilog=optimize.EXAMPLES, cls=optimize.Command)(optimize.optimize)
app.command(epilog=diff.EXAMPLES)(diff.diff)
app.command(epilog=verify.EXAMPLES)(verify.verify)
app.command(epilog=bench.EXAMPLES)(bench.bench)
app.command(epilog=tune.EXAMPLES)(tune.tune)
app.command()(doctor.doctor)
app.add_typer(tactics.app, name="tactics")
app.add_typer(cache.app, name="cache")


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


def run(arguments: list[str] | None = None) -> None:
    """Ends in SystemExit."""
    try:
        app(arguments, prog_name="hlotool")
    except HlotoolError as error:
        # It may quote a file, whose bytes must not steer the terminal.
        message = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(error))
        print(f"error: {message}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        print("error: out of memory. Pass large arrays as arguments, or use a larger machine.", file=sys.stderr)
        sys.exit(1)


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        run(launch.with_spaced_module(sys.argv[1:]))  # the script gets the streams and signals as they are
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has ×
    with interrupts.exiting_cleanly(), noise.filtered():
        run()
