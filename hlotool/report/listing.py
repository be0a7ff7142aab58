"""The report of a whole run: every program that was compiled, and what became of it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import hlotool
from hlotool.report import as_html, as_json, as_markdown, tables, wording
from hlotool.report.balance import Balance
from hlotool.report.model import Details, Findings
from hlotool.report.tables import Table
from hlotool.units import format_seconds

SCHEMA = 1  # rises when a key goes or changes its meaning, and not when one is added

_TITLE = "Programs of this run"
_COLUMNS = ("#", "program", "arguments", "result", "source")
_MOST_SOURCES = 2
_NOTE = (
    "Over the run is the calls times what one saves, less the time by which hlotool lengthened compiling. A timed "
    "saving is from the race at the first call. An estimated one is from counts, and can be off severalfold."
)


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
    balance: Balance = field(default_factory=Balance)
    is_eager: bool = False  # one of JAX's own ops, called outside any jit, and not tried

    @property
    def status(self) -> str:
        return self.findings.status if self.findings else "skipped"

    @property
    def verdict(self) -> str:
        return self.findings.verdict if self.findings else f"Not tried: {self.why_untried}."

    @property
    def reason(self) -> str:
        if self.findings is None:
            return wording.sentence(self.why_untried)
        return self.verdict if self.status == "rewritten" else wording.why_unchanged(self.findings)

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
    return f"{rewritten:,} of {total} {'was' if rewritten == 1 else 'were'} rewritten.{_balance(entries)}"


def _balance(entries: Sequence[Compilation]) -> str:
    if not (balances := [entry.balance for entry in entries if entry.findings]):
        return ""
    saved, overhead = sum(x.saved or 0 for x in balances), sum(x.overhead for x in balances)
    if not (bases := sorted({x.basis for x in balances if x.calls}, reverse=True)):
        return f" Trying added {format_seconds(overhead)} of compiling."
    partly = " Not every call was counted." * any(x.basis and (x.is_cut_short or not x.calls) for x in balances)
    return (
        f" Calls {_saved_or_cost(saved)} ({' and '.join(bases)}), and compiling took {format_seconds(overhead)} more."
        f" In all, hlotool {_saved_or_cost(saved - overhead)}.{partly}"
    )


def _saved_or_cost(seconds: float) -> str:
    return f"{'cost' if seconds < 0 else 'saved'} {format_seconds(abs(seconds))}"


def _overview(entries: Sequence[Compilation]) -> list[Table]:
    """Within a table, what made the most difference comes first."""
    numbered = sorted(enumerate(entries, 1), key=lambda pair: -abs(pair[1].balance.net))

    def table(status: str, title: str, figures: tuple[str, ...]) -> Table:
        rows = [_row(number, x, figures) for number, x in numbered if x.status == status and not x.is_eager]
        return Table(title, (*_COLUMNS, *figures), rows, range(len(_COLUMNS), len(_COLUMNS) + len(figures)))

    found = [
        table("rewritten", "Rewritten", ("compile", "calls", "a call", "over the run")),
        table("unchanged", "Tried, and left as written", ("compile", "over the run")),
        table("skipped", "Not tried", ("compile",)),
    ]
    return [each for each in found if each.rows]


def _row(number: int, entry: Compilation, figures: tuple[str, ...]) -> tuple[str, ...]:
    balance = entry.balance
    cells = {
        "compile": format_seconds(entry.seconds),
        "calls": f"{balance.calls:,}{'+' * balance.is_cut_short}" if balance.calls else "not seen",
        "a call": f"{_saved_or_cost(balance.per_call)}, {balance.basis}",
        "over the run": _saved_or_cost(balance.net) + ", or better" * (balance.is_cut_short and balance.per_call > 0),
    }
    return (str(number), entry.name, entry.arguments, entry.reason, entry.source, *map(cells.__getitem__, figures))


def _eager(entries: Sequence[Compilation]) -> Table | None:
    """One row for each op. Its title says all that most readers need."""
    by_name: dict[str, list[Compilation]] = {}
    for entry in entries:
        if entry.is_eager:
            by_name.setdefault(entry.name, []).append(entry)
    groups = sorted(by_name.values(), key=lambda group: -sum(x.seconds for x in group))
    rows: list[tuple[str, ...]] = [
        (
            group[0].name,
            " ".join(dict.fromkeys(x.reason for x in group)),
            wording.some(list(dict.fromkeys(x.source for x in group if x.source)), _MOST_SOURCES),
            f"{len(group):,}",
            format_seconds(sum(x.seconds for x in group)),
        )
        for group in groups
    ]
    count, seconds = sum(map(len, groups)), sum(x.seconds for group in groups for x in group)
    title = f"{count:,} eager op{'s' * (count != 1)}, not tried, took {format_seconds(seconds)} to compile"
    return Table(title, ("op", "result", "source", "programs", "compile"), rows, range(3, 5)) if rows else None


def _explained(entries: Sequence[Compilation]) -> Iterator[tuple[int, Compilation, list[Table], list[Table]]]:
    """The programs that have remarks, rewritten ones first, each with its tables of figures and of remarks."""
    for number, entry in sorted(enumerate(entries, 1), key=lambda pair: pair[1].status != "rewritten"):
        if not (findings := entry.findings):
            continue
        if remarks := [*tables.left_alone(findings), *tables.remarks(findings, entry.details.savings)]:
            yield number, entry, tables.figures(findings) if entry.status == "rewritten" else [], remarks


def _as_html(entries: Sequence[Compilation]) -> str:
    explained = list(_explained(entries))
    linked = {str(number) for number, *_ in explained}
    fields = {"summary": _summary(entries), "overview": _overview(entries), "explained": explained, "linked": linked}
    return as_html.page("run.html", title=_TITLE, note=_NOTE, eager=_eager(entries), **fields)


def _as_markdown(entries: Sequence[Compilation]) -> str:
    blocks = [f"# {_TITLE}", f"**{_summary(entries)}**", _NOTE]
    for table in _overview(entries):
        blocks += as_markdown.table_blocks(table, "##")
    if eager := _eager(entries):
        folded = as_markdown.table_blocks(replace(eager, title=""), "")
        blocks += [f"<details><summary>{eager.title}</summary>", *folded, "</details>"]
    for number, entry, figures, remarks in _explained(entries):
        blocks.append(f"## {number}. {as_markdown.plain(entry.name)}")
        for table in (*figures, *remarks):
            blocks += as_markdown.table_blocks(table, "###")
    return "\n\n".join(blocks) + "\n"


def _as_json(entries: Sequence[Compilation]) -> str:
    def program(entry: Compilation) -> dict[str, Any]:
        fields = {key: getattr(entry, key) for key in ("name", "arguments", "target", "source", "status", "verdict")}
        report = entry.findings and as_json.document_of(entry.findings, entry.details)
        balance = entry.balance
        over_run = {
            "calls": balance.calls,
            "calls_cut_short": balance.is_cut_short,
            "saved_per_call": balance.per_call,
            "basis": balance.basis or None,
            "overhead_seconds": balance.overhead,
            "net_seconds": balance.net,
        }
        added = {"reason": entry.reason, "eager": entry.is_eager, "over_run": over_run if entry.findings else None}
        return {**fields, "compile_seconds": entry.seconds, **added, "report": report}

    document = {"run_schema": SCHEMA, "hlotool": hlotool.__version__, "programs": list(map(program, entries))}
    return json.dumps(document, indent=2) + "\n"
