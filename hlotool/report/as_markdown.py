"""A report as Markdown, for a pull request."""

import re
from collections.abc import Iterator
from dataclasses import replace

from hlotool.report import tables
from hlotool.report.diff.rows import Diff
from hlotool.report.model import Details, Findings
from hlotool.report.tables import Table, printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@!]")


def render(findings: Findings, details: Details) -> str:
    return "\n\n".join(_blocks(findings, details)) + "\n"


def _blocks(findings: Findings, details: Details) -> Iterator[str]:
    yield f"# {plain(findings.title)}"
    yield f"**{plain(findings.verdict)}**"
    for table in tables.left_alone(findings):
        yield from table_blocks(table, "##")
    for table in tables.figures(findings):
        yield from table_blocks(replace(table, title="Figures"), "##")
    yield from map(plain, findings.notes)
    for table in (*tables.profile(findings), *tables.remarks(findings, details.savings)):
        yield from table_blocks(table, "##")
    if findings.tactics:
        yield "## Tactics"
    for table in tables.all_tactics(findings):
        yield from table_blocks(table, "###")
    for key, diff in details.diffs.items():
        yield f"## {tables.DIFF_TITLES[key]}"
        yield _diff(diff) if diff.has_changes else "No structural change."


def table_blocks(table: Table, heading: str) -> Iterator[str]:
    if table.title:
        yield f"{heading} {plain(table.title)}"
    alignments = ["--:" if index in table.numeric else "---" for index in range(len(table.columns))]
    cells = ([re.sub("^  ", "&emsp;", plain(cell)) for cell in row] for row in table.rows)
    yield "\n".join(f"| {' | '.join(row)} |" for row in (table.columns, alignments, *cells))
    if table.note:
        yield plain(table.note)


def _diff(diff: Diff) -> str:
    lines = "\n".join(map(printable, diff.unified()))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
    return f"<details><summary>{diff.summary}</summary>\n\n{fence}diff\n{lines}\n{fence}\n\n</details>"


def plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
