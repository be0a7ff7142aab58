"""Prints results for a terminal, as Markdown or as JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict

import rich.box
import rich.table
from rich.console import Console

from hlotool.bench import catalog, tables
from hlotool.bench.results import SCHEMA_VERSION, Results
from hlotool.bench.tables import BenchTable

_UNLIMITED_WIDTH = 1000  # a figure cut to fit would mislead


def as_table(results: Results, brief: bool = False) -> None:
    _print_tables(tables.tables_of(results, brief))
    print(tables.machine_line(results))


def as_markdown(results: Results, brief: bool = False) -> None:
    for table in tables.tables_of(results, brief):
        rule = ["---"] * table.labels + ["---:"] * (len(table.headings) - table.labels)
        print(f"{table.title}.\n")
        print("\n".join(map(_markdown_row, [table.headings, rule, *table.rows])), end="\n\n")
        if table.notes:
            print("\n".join(f"- {_escaped(note)}" for note in table.notes), end="\n\n")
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
        BenchTable(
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
    _print_tables([*listing, BenchTable("Run only when named", ["name", "measures"], overheads, labels=2)])


def _print_tables(found: Iterable[BenchTable]) -> None:
    console = Console(width=_UNLIMITED_WIDTH, markup=False, highlight=False, emoji=False)
    for table in found:
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, heading in enumerate(table.headings):
            grid.add_column(heading, justify="left" if index < table.labels else "right")
        for row in table.rows:
            grid.add_row(*row)
        console.print(table.title, style="bold")
        console.print(grid)
        for note in table.notes:
            console.print(note, style="dim")
        console.print()


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return text.translate({ord(mark): f"\\{mark}" for mark in "|*<"})
