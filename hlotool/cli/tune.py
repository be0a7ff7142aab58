"""`hlotool tune`."""

from pathlib import Path
from typing import Annotated

import typer

from hlotool.cli import common
from hlotool.cli.common import EntryOption, ExactOption, OverlapOption, TargetOption
from hlotool.errors import HlotoolError
from hlotool.settings import DEFAULT_BUDGET, Settings

EXAMPLES = """\b
Example:
  hlotool tune model.mlir --budget 120
  hlotool optimize model.mlir --tactics model.tactics.toml
"""


def tune(
    model: Annotated[Path, typer.Argument(help="A module, in any form that `optimize` reads.")],
    tactics: Annotated[
        Path | None, typer.Option(help="The tactic file to add the program to. Default: MODEL.tactics.toml.")
    ] = None,
    target: TargetOption = None,
    budget: Annotated[float, typer.Option(min=0.1, help="Seconds after which nothing new is tried.")] = DEFAULT_BUDGET,
    entry: EntryOption = None,
    exact: ExactOption = False,
    overlap: OverlapOption = False,
    kernels: Annotated[bool, typer.Option("--kernels/--no-kernels", help="Time generated kernels too.")] = False,
) -> None:
    """Time the tactics of each site, and record the best.

    With --target h100, a100 or t4 it counts in place of timing.
    """
    common.configure_jax(target)
    from hlotool import writing
    from hlotool.building.program import Program, record_of
    from hlotool.files import compiling
    from hlotool.tune.ranking import ranked

    tactics = tactics or Path(model.parent, f"{'stdin' if str(model) == '-' else model.stem}.tactics.toml")
    if tactics == writing.STANDARD_STREAM:
        raise HlotoolError("a tactic file is read as well as written, so it cannot be -. Name a file.")
    writing.check_writable(tactics)
    source, compiler = compiling.open_file(model, target, entry)
    settings = Settings(
        exact, overlap, tune=True, budget=budget, tactics=tactics, cache=False, kernels=None if kernels else False
    )
    program = Program(source.module, compiler, settings)
    if record := program.filed:
        verdict = f"{tactics} already has this program, and is left as it is. To tune again, delete its tables there."
    elif isinstance(outcome := compiling.optimize(source, compiler, settings), compiling.Uncompiled):
        raise HlotoolError(f"cannot tune {source.name}: {outcome.reason}")
    else:
        record, verdict = record_of(outcome), f"Wrote {tactics}"
    console = common.console()
    console.print(ranked(program.id, record), soft_wrap=False)
    console.print(verdict, markup=False, highlight=False, emoji=False, soft_wrap=True)
