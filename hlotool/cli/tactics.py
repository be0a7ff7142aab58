"""`hlotool tactics`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hlotool.cli import common
from hlotool.errors import TacticError

app = typer.Typer(help="Read and edit tactic files.", no_args_is_help=True, rich_markup_mode=None)
FileArgument = Annotated[Path, typer.Argument(help="A file from `hlotool tune` or tune=True.")]


@app.command(epilog="Example: hlotool tactics show model.tactics.toml")
def show(file: FileArgument) -> None:
    """Rank the tactics of each site."""
    from hlotool.tune.ranking import ranked
    from hlotool.tune.tactic_file import TacticFile

    loaded, console = TacticFile.load(file), common.console()
    records = loaded.records(check_tactics=True)
    console.print(f"{len(records)} program{'s' * (len(records) != 1)} for {loaded.device}", markup=False, emoji=False)
    for program, record in records.items():
        console.print(ranked(program, record), soft_wrap=False)


@app.command("set", epilog="Example: hlotool tactics set model.tactics.toml tiling-3f2a9c-1 tile-4")
def set_tactic(
    file: FileArgument,
    site: Annotated[str, typer.Argument(help="Its key, or PROGRAM/KEY if several programs have it.")],
    tactic: Annotated[str, typer.Argument(help="One of the site's choices.")],
) -> None:
    """Pin one site to a tactic."""
    from hlotool.tune.tactic_file import editing

    with editing(file) as edited:
        sites = {
            f"{program}/{key}": (program, key, pin)
            for program, record in edited.records().items()
            for key, pin in record.sites.items()
        }
        matches = [name for name, (_, key, _) in sites.items() if site in (name, key)]
        if len(matches) != 1:
            problem = "names several sites" if matches else "is no site"
            raise TacticError(f'{file}: "{site}" {problem}. Choose from: {", ".join(matches or sites)}')
        program, key, pin = sites[matches[0]]
        edited.check_tactic(program, key, pin, tactic)
        edited.set_tactic(program, key, tactic)
    print(f"{key}: {pin.tactic} -> {tactic}")


@app.command(epilog="Example: hlotool tactics merge solver.toml filter.toml -o all.toml")
def merge(
    files: Annotated[list[Path], typer.Argument(help="Where they disagree, the last one wins.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write. If it exists, it is merged first.")],
) -> None:
    """Join tactic files for one kind of device."""
    from hlotool.tune.tactic_file import TacticFile, editing

    inputs = [TacticFile.load(file) for file in files]
    changes = []
    with editing(output, inputs[0].device) as merged:
        for source in inputs:
            source.check_device(merged.device)
            for program, record in source.records(check_tactics=True).items():
                merged.add(program, record)
                known = merged.records()[program]
                if known.cache_bytes != record.cache_bytes:
                    raise TacticError(f"{source.path} tuned {program} for another cache size, so its sites differ")
                for key, tactic in record.pins.items():
                    if known.pins[key] != tactic:
                        changes.append(f"{program}/{key}: {known.pins[key]} -> {tactic}, from {source.path}")
                        merged.set_tactic(program, key, tactic)
    is_piped = output == Path("-")
    for line in changes if is_piped else [*changes, f"Wrote {output}"]:
        print(line, file=sys.stderr if is_piped else sys.stdout)
