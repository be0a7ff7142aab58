"""The report of a whole run: every program that was compiled, and what became of it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import hlotool
from hlotool.report import as_html, as_json, as_markdown, tables
from hlotool.report.model import Details, Findings
from hlotool.report.tables import Table
from hlotool.units import format_seconds

SCHEMA = 1  # rises when a key goes or changes its meaning, and not when one is added

_TITLE = "Programs of this run"
_GROUPS = {"rewritten": "Rewritten", "unchanged": "Tried, and left as written", "skipped": "Not tried"}
_NOTE = "Compile times include loading from a cache. Savings are counted from the compiled programs, not timed."


@dataclass
class Compilation:
    name: str
    arguments: str
    target: str
    source: str
    seconds: float  # to compile or load it
    why_untried: str = ""
    findings: Findings | None = None
    details: Details = field(default_factory=Details)

    @property
    def status(self) -> str:
        return self.findings.status if self.findings else "skipped"

    @property
    def verdict(self) -> str:
        return self.findings.verdict if self.findings else f"Not tried: {self.why_untried}."

    @cached_property
    def page(self) -> str:
        """Its own report, if it was rewritten."""
        return as_html.render(self.findings, self.details) if self.findings and self.details.diffs else ""


def render(entries: Sequence[Compilation], suffix: str) -> str:
    return {".html": _as_html, ".md": _as_markdown, ".json": _as_json}[suffix](entries)


def _summary(entries: Sequence[Compilation]) -> str:
    if not entries:
        return "No program was compiled through hlotool."
    rewritten = sum(entry.status == "rewritten" for entry in entries)
    total = "1 program" if len(entries) == 1 else f"{len(entries):,} programs"
    return f"{rewritten:,} of {total} {'was' if rewritten == 1 else 'were'} rewritten."


def _overview(entries: Sequence[Compilation]) -> list[Table]:
    def rows(status: str) -> list[tuple[str, ...]]:
        return [
            (str(number), x.name, x.arguments, _result(x), x.source, format_seconds(x.seconds))
            for number, x in enumerate(entries, 1)
            if x.status == status
        ]

    columns = ("#", "program", "arguments", "result", "source", "compile")
    found = (Table(title, columns, rows(status), range(5, 6)) for status, title in _GROUPS.items())
    return [table for table in found if table.rows]


def _result(entry: Compilation) -> str:
    return entry.findings.verdict if entry.findings else f"{entry.why_untried[:1].upper()}{entry.why_untried[1:]}."


def _explained(entries: Sequence[Compilation]) -> Iterator[tuple[int, Compilation, list[Table], list[Table]]]:
    """The programs that have remarks, rewritten ones first, each with its tables of figures and of remarks."""
    for number, entry in sorted(enumerate(entries, 1), key=lambda pair: pair[1].status != "rewritten"):
        if entry.findings and (remarks := tables.remarks(entry.findings, entry.details.savings)):
            yield number, entry, tables.figures(entry.findings) if entry.status == "rewritten" else [], remarks


def _as_html(entries: Sequence[Compilation]) -> str:
    explained = list(_explained(entries))
    linked = {str(number) for number, *_ in explained}
    fields = {"summary": _summary(entries), "overview": _overview(entries), "explained": explained, "linked": linked}
    return as_html.page("run.html", title=_TITLE, note=_NOTE, **fields)


def _as_markdown(entries: Sequence[Compilation]) -> str:
    blocks = [f"# {_TITLE}", f"**{_summary(entries)}**", _NOTE]
    for table in _overview(entries):
        blocks += as_markdown.table_blocks(table, "##")
    for number, entry, figures, remarks in _explained(entries):
        blocks.append(f"## {number}. {as_markdown.plain(entry.name)}")
        for table in (*figures, *remarks):
            blocks += as_markdown.table_blocks(table, "###")
    return "\n\n".join(blocks) + "\n"


def _as_json(entries: Sequence[Compilation]) -> str:
    def program(entry: Compilation) -> dict[str, Any]:
        fields = {key: getattr(entry, key) for key in ("name", "arguments", "target", "source", "status", "verdict")}
        report = entry.findings and as_json.document_of(entry.findings, entry.details)
        return {**fields, "compile_seconds": entry.seconds, "report": report}

    document = {"run_schema": SCHEMA, "hlotool": hlotool.__version__, "programs": list(map(program, entries))}
    return json.dumps(document, indent=2) + "\n"
