"""`hlotool optimize`."""

from pathlib import Path
from typing import Annotated

import typer

from hlotool.cli.common import ExactOption, OverlapOption, TargetOption, configure_jax

EXAMPLES = "Example: hlotool optimize model.mlir -o faster.mlir --target h100"


def optimize(
    model: Annotated[Path, typer.Argument(help="StableHLO, as text or bytecode.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Where to write. Default: MODEL.opt.mlir. A .mlirbc file is bytecode."),
    ] = None,
    target: TargetOption = None,
    exact: ExactOption = False,
    overlap: OverlapOption = False,
) -> None:
    """Rewrite a StableHLO module, and show what that saves."""
    configure_jax(target)
    from rich.console import Console

    from hlotool import offline
    from hlotool.ir import files
    from hlotool.report.summary import summary
    from hlotool.rewrite.plan import Options

    if output is None:
        output = model.parent / f"{model.stem}.opt{'.mlirbc' if model.suffix == '.mlirbc' else '.mlir'}"
    files.check_writable(output)
    with Console(stderr=True).status("Compiling"):
        outcome = offline.optimize_file(model, target, Options(exact, overlap))
    files.save(outcome.chosen.module, output)
    console = Console(soft_wrap=True)
    console.print(summary(outcome))
    console.print(f"Wrote {output}", markup=False, highlight=False, emoji=False)
