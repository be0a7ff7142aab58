"""`hlotool run`. It becomes a new Python, in which `injected/sitecustomize.py` enables hlotool before the script."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from hlotool.cli import common
from hlotool.errors import HlotoolError
from hlotool.settings import DEFAULT_BUDGET, Settings, absolute

EXAMPLES = """\b
Examples:
  hlotool run solver.py --steps 100
  hlotool run --report report.html -m package.train
"""
PARSING = {"allow_interspersed_args": False, "ignore_unknown_options": True}

_INJECTED = Path(__file__).with_name("injected")
_WITH_VALUE = ("--report", "--tune-budget", "--tactics", "--cache-dir")
_VARIABLE = "_HLOTOOL_RUN"


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="SCRIPT | -m MODULE [ARGS]...", help="As they would follow `python`.")
    ],
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="List every program compiled: .html, .md or .json.")
    ] = None,
    exact: common.ExactOption = False,
    overlap: common.OverlapOption = False,
    kernels: common.KernelsOption = None,
    tune: Annotated[bool, typer.Option("--tune", help="Choose by timing on random inputs, not by counts.")] = False,
    tune_budget: Annotated[float, typer.Option(min=0.1, help="Seconds of tuning for each program.")] = DEFAULT_BUDGET,
    tactics: Annotated[
        Path | None, typer.Option(help="Build from this tactic file. With --tune, add what it lacks.")
    ] = None,
    strict_tactics: common.StrictTacticsOption = False,
    cache_dir: common.CacheDirOption = None,
    no_cache: common.NoCacheOption = False,
) -> None:
    """Run a Python program, and rewrite everything that JAX compiles in it.

    Options for hlotool come before the script. All that follows it is the script's.
    """
    if command[0].startswith("-") and command[0][:2] not in ("-", "-m", "-c"):
        raise typer.BadParameter(f"{command[0]} is no option of hlotool run. Python's own take a PYTHON… variable.")
    common.check_kernels(kernels, exact)
    _check_files(report, tactics, tune, strict_tactics, Path(command[0]))
    tactics, cache_dir = absolute(tactics), absolute(cache_dir)
    settings = Settings(
        exact, overlap, tune, tune_budget, tactics, strict_tactics, not no_cache, cache_dir, kernels=kernels
    )
    request = {"prefix": sys.prefix, "process": os.getpid(), "report": absolute(report), "settings": vars(settings)}
    path = os.pathsep.join(filter(None, [str(_INJECTED), os.environ.get("PYTHONPATH")]))
    _become([sys.executable, *command], {**os.environ, "PYTHONPATH": path, _VARIABLE: json.dumps(request, default=str)})


def with_spaced_module(arguments: list[str]) -> list[str]:
    """Splits `-mNAME` into `-m NAME`. Otherwise the parser would read that module's options as hlotool's."""
    takes_value = False
    for place, word in enumerate(arguments[1:], 1):
        if not takes_value and not word.startswith("--"):
            is_joined = word[:2] in ("-m", "-c") and len(word) > 2
            return [*arguments[:place], word[:2], word[2:], *arguments[place + 1 :]] if is_joined else arguments
        takes_value = not takes_value and word in _WITH_VALUE
    return arguments


def _check_files(report: Path | None, tactics: Path | None, tune: bool, is_strict: bool, script: Path) -> None:
    """Checks the paths before the script starts, so that a bad one does not fail an hour into the run."""
    from hlotool import writing

    common.check_reports([report] if report else [], [script])
    common.check_strict_tactics(is_strict, tactics)
    if report and tactics and common.is_same_file(report, tactics):
        raise HlotoolError(f"the report would replace the tactic file {tactics}. Give --report another path.")
    if tactics and (tactics.exists() or not tune):
        from hlotool.tune.tactic_file import TacticFile

        TacticFile.load(tactics)
    elif tactics:
        writing.check_writable(tactics)


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    if os.name != "posix":  # there, exec would give the terminal back at once
        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], command, environment)
