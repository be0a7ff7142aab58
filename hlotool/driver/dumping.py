"""Writes what each pass makes of a program, for `--dump-passes`."""

import re
from pathlib import Path

from hlotool import writing
from hlotool.driver.outcome import Outcome
from hlotool.driver.workbench import Workbench
from hlotool.errors import HlotoolError
from hlotool.ir import Graph
from hlotool.ir.printer import printed
from hlotool.rewrite.common.log import slug
from hlotool.rewrite.common.pass_type import watching
from hlotool.settings import Settings
from hlotool.xla.compiling.compiler import Compiler

_DUMP = re.compile(r"\d{3,}-[a-z-]+\.graph")


def prepare(folder: Path) -> None:
    """Removes an earlier run's dumps, which would read as this one's, and nothing else."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            if _DUMP.fullmatch(path.name):
                path.unlink()
    except OSError as error:
        raise HlotoolError(f"cannot write dumps in {folder}: {error.strerror}") from None


def dump_passes(outcome: Outcome, compiler: Compiler, settings: Settings, folder: Path) -> int:
    """Repeats the chosen rewriting, or the one that lost to the original. Gives the number of files."""
    dumps: list[tuple[str, str]] = []

    def record(name: str, before: Graph, after: Graph) -> None:
        given, made = printed(before, sources=True), printed(after, sources=True)
        if given != made:
            # Partitioning comes between two passes, and repeated passes work on one block at a time.
            if not dumps or dumps[-1][1] != given:
                dumps.append((f"before {name}", given))
            dumps.append((name, made))

    bench = Workbench(
        outcome.original.module, compiler, settings, outcome.cache_bytes, outcome.unknown
    ).compile_original()
    with watching(record):
        bench.rewrite(bench.pinned({ranking.site.key: ranking.site.chosen for ranking in outcome.sites}))
    for number, (name, text) in enumerate(dumps):
        writing.write_text(folder / f"{number:03}-{slug(name)}.graph", text)
    return len(dumps)
