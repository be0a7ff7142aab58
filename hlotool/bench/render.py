"""Prints results for a terminal, as Markdown or as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from hlotool.bench import catalog, tables
from hlotool.bench.results import SCHEMA_VERSION, Results
from hlotool.report import as_text
from hlotool.report.tables import Table

_UNLIMITED_WIDTH = 1000  # a figure cut to fit would mislead


def as_table(results: Results, brief: bool = False) -> None:
    _print_tables(tables.tables_of(results, brief))
    print(tables.machine_line(results))


def as_markdown(results: Results, brief: bool = False) -> None:
    for table in tables.tables_of(results, brief):
        rule = ["---:" if index in table.numeric else "---" for index in range(len(table.columns))]
        print(f"{table.title}.\n")
        print("\n".join(map(_markdown_row, [table.columns, rule, *table.rows])), end="\n\n")
        if table.note:
            print("\n".join(f"- {_escaped(note)}" for note in table.note.splitlines()), end="\n\n")
    print(_escaped(tables.machine_line(results)))


def as_json(results: Results, brief: bool = False) -> None:
    workloads = results.workloads
    means = {
        "timed": {"speedup": {name: tables.speedup_means(workloads, name) for name in tables.rivals(workloads)}},
        "counted": {"memory_ratio": tables.means(workloads, lambda result: result.memory_ratio)},
    }
    document = {"schema_version": SCHEMA_VERSION, **asdict(results), "geometric_means": means}
    json.dump(document, sys.stdout, indent=2, default=asdict, allow_nan=False)
    print()


FORMATS = {"table": as_table, "markdown": as_markdown, "json": as_json}


def list_workloads() -> None:
    headings = ["name", "program", "devices", "CPU size", "GPU size"]
    listing = [
        tables.table(
            f"Workloads in the group {group}",
            headings,
            [
                [each.name, each.summary, "{}×{}".format(*each.grid), str(each.cpu_size), str(each.gpu_size)]
                for each in workloads
            ],
            labels=2,
        )
        for group, workloads in catalog.GROUPS.items()
    ]
    overheads = [list(entry) for entry in catalog.OVERHEADS.items()]
    _print_tables([*listing, tables.table("Run only when named", ["name", "measures"], overheads, labels=2)])


def _print_tables(found: Iterable[Table]) -> None:
    console = Console(width=_UNLIMITED_WIDTH, markup=False, highlight=False, emoji=False)
    for table in found:
        console.print(
            Text(table.title, "bold"), as_text.grid(table), *[Text(table.note, "dim")] * bool(table.note), "", sep="\n"
        )


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return text.translate({ord(mark): f"\\{mark}" for mark in "|*<"})
