"""`hlotool verify`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hlotool.cli import common
from hlotool.cli.common import EntryOption, JsonOption

if TYPE_CHECKING:
    from hlotool.files.verifying import Result

EXAMPLES = """\b
Examples:
  hlotool verify model.mlir model.opt.mlir
  hlotool verify model.mlir model.opt.mlir --seed 7 --tolerance 1e-6
"""


def verify(
    before: Annotated[Path, typer.Argument(help="Anything that optimize reads.", readable=False)],
    after: Annotated[Path, typer.Argument(help="A program with the same arguments and results.", readable=False)],
    target: Annotated[str | None, typer.Option(metavar="cpu|gpu", help="Default: GPUs if attached.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the random inputs.")] = 0,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="Allowed error, over an output's largest magnitude. Default: half its type's digits."),
    ] = None,
    as_json: JsonOption = False,
    entry: EntryOption = None,
) -> None:
    """Compare the results of two programs on random inputs.

    It prints the largest error of each output, and exits with 3 if one is too large.
    """
    common.configure_jax(target)
    from hlotool.files import loading, verifying
    from hlotool.report.as_json import SCHEMA, finite

    common.check_one_pipe(before, after)
    with common.working("Running"):
        results = verifying.verify(loading.load(before, entry), loading.load(after, entry), target, seed, tolerance)
    wrong = [str(index) for index, result in enumerate(results) if not result.agrees]
    if as_json:
        document = {"schema": SCHEMA, "seed": seed, "agrees": not wrong, "outputs": [_facts(x) for x in results]}
        print(json.dumps(finite(document), indent=2))
    else:
        for index, result in enumerate(results):
            print(f"output {index}, {_sentence(result)}")
        worst = max((result.deviation.relative for result in results), default=0)
        print(f"They {'differ' if wrong else 'agree'} on seed {seed}. The largest relative error is {worst:.3g}.")
    if wrong:
        common.fail_check(f"mismatch in output {', '.join(wrong)}")


def _facts(result: "Result") -> dict[str, Any]:
    found = result.deviation
    return {
        "type": f"{result.type.element}{list(result.type.shape)}",
        "agrees": result.agrees,
        "largest_error": found.largest,
        "relative_error": found.relative,
        "tolerance": result.tolerance,
        "at": list(found.at),
        "finite_values": found.finite,
    }


def _sentence(result: "Result") -> str:
    found = result.deviation
    where = f" at {list(found.at)}" if found.largest and found.at else ""
    unchecked = result.type.size - found.finite
    return (
        f"{_facts(result)['type']}: largest error {found.largest:.3g}{where}, relative {found.relative:.3g}, "
        f"allowed {result.tolerance:.3g}"
        + (f"; {unchecked} values are NaN or infinite on these inputs, which checks little" if unchecked > 0 else "")
    )
