"""Results for a terminal, as Markdown, as JSON or as a page."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from hlotool.bench.output import tables
from hlotool.bench.results import SCHEMA_VERSION, Results
from hlotool.bench.workloads import catalog
from hlotool.report import as_html, as_text
from hlotool.report.tables import Table

_UNLIMITED_WIDTH = 1000  # a figure cut to fit would mislead


def as_table(results: Results, brief: bool = False) -> None:
    for table in tables.tables_of(results, brief):
        _print_table(table)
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
    print(json_of(results), end="")


def page_of(results: Results) -> str:
    faults = results.faults
    verdict = f"Wrong or failed: {', '.join(faults)}." if faults else "Every result that was checked is jax.jit's."
    fields = {"verdict": verdict, "machine": tables.machine_line(results), "tables": tables.tables_of(results)}
    return as_html.page("bench.html", title="hlotool bench --check", **fields)


def json_of(results: Results) -> str:
    means = {
        "timed": {"speedup": tables.speedup_means(results.workloads)},
        "counted": {"memory_ratio": tables.means(results.workloads, lambda result: result.memory_ratio)},
    }
    document = {"schema_version": SCHEMA_VERSION, **asdict(results), "geometric_means": means}
    return json.dumps(document, indent=2, default=asdict, allow_nan=False) + "\n"


FORMATS = {"table": as_table, "markdown": as_markdown, "json": as_json}


def list_workloads() -> None:
    headings = ["name", "program", "devices", "CPU size", "GPU size"]
    for group, workloads in catalog.GROUPS.items():
        rows = [(x.name, x.summary, "{}×{}".format(*x.grid), str(x.cpu_size), str(x.gpu_size)) for x in workloads]
        when = "" if group in catalog.DEFAULT_GROUPS else " (run only when named)"
        _print_table(tables.table(f"Workloads in the group {group}{when}", headings, rows, labels=2))
    _print_table(tables.table("Run only when named", ["name", "measures"], list(catalog.OVERHEADS.items()), labels=2))


def _print_table(table: Table) -> None:
    console = Console(width=_UNLIMITED_WIDTH, markup=False, highlight=False, emoji=False)
    note = [Text(table.note, "dim")] if table.note else []
    console.print(Text(table.title, "bold"), as_text.grid(table), *note, "", sep="\n")


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return text.translate({ord(mark): f"\\{mark}" for mark in "|*<"})
