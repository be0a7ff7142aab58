"""A report for the terminal."""

from collections.abc import Iterator
from itertools import islice

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from hlotool.report import tables
from hlotool.report.diff.rows import Diff
from hlotool.report.model import Details, Findings
from hlotool.report.tables import Table, printable

_MOST_ROWS = 20
_MOST_SITES = 8
_MOST_LINES = 40
_STYLES = {"better": "green", "worse": "red", "chosen": "bold", "+": "green", "-": "red"}
_MORE = "--report FILE has them all"


def render(findings: Findings, details: Details, with_lines: bool = False) -> RenderableType:
    return Group(*_parts(findings, details, with_lines))


def profile(findings: Findings) -> RenderableType:
    return Group(*(part for table in tables.profile(findings) for part in _table(table)))


def _parts(findings: Findings, details: Details, with_lines: bool) -> Iterator[RenderableType]:
    yield Text(printable(findings.verdict), "bold")
    for table in (*tables.left_alone(findings), *tables.figures(findings)):
        yield from _table(table)
    yield from (Text(printable(note)) for note in findings.notes)
    for table in (*tables.profile(findings), *tables.remarks(findings, details.savings)):
        yield from _table(table)
    ranked = [site for site in findings.tactics if site.is_ranked]
    for site in ranked[:_MOST_SITES]:
        yield from _table(tables.tactics(site), "Tactics for ")
    if ranked[_MOST_SITES:]:
        yield Text(f"and {len(ranked) - _MOST_SITES} more sites; {_MORE}", "dim")
    for table in tables.unranked(findings):
        yield from _table(table)
    for key, diff in details.diffs.items():
        yield Text.assemble("\n", (f"{tables.DIFF_TITLES[key]}:", "bold"), f" {diff.summary}")
        if with_lines:
            yield from _lines(diff)


def grid(table: Table) -> Grid:
    laid_out = Grid(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for index, column in enumerate(table.columns):
        laid_out.add_column(column, justify="right" if index in table.numeric else "left", overflow="fold")
    for row, tone in zip(table.rows, table.tones or [""] * len(table.rows), strict=True):
        laid_out.add_row(
            *(Text(printable(cell), no_wrap=False, overflow="fold") for cell in row), style=_STYLES.get(tone)
        )
    return laid_out


def _table(table: Table, prefix: str = "") -> Iterator[RenderableType]:
    yield Text(f"\n{prefix}{printable(table.title)}:" if table.title else "", "bold")
    if table.numeric:
        yield grid(table)
    else:
        for subject, text, source in (map(printable, row) for row in table.rows[:_MOST_ROWS]):
            yield Text.assemble(f"  {subject}: {text}", (f"  {source}" if source else "", "dim"))
        if more := table.rows[_MOST_ROWS:]:
            yield Text(f"  and {len(more)} more; {_MORE}", "dim")
    if table.note:
        yield Text(printable(table.note), "dim")


def _lines(diff: Diff) -> Iterator[Text]:
    lines = diff.unified(context=1)
    yield from (Text(printable(line), _STYLES.get(line[0], "dim")) for line in islice(lines, _MOST_LINES))
    if more := sum(1 for _ in lines):
        yield Text(f"and {more} more lines; {_MORE}", "dim")
