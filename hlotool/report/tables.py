"""The findings as tables of words, which the terminal, Markdown and HTML each lay out in their own way."""

import math
import re
from dataclasses import dataclass, field, replace

from hlotool.report import wording
from hlotool.report.model import ESTIMATED, NOT_ASKED, TIMED, Figure, Findings, Remark, Saving, Tactics, TimedLine
from hlotool.units import format_bytes, format_ratio, format_seconds

DIFF_TITLES = {"stablehlo": "StableHLO", "hlo": "Optimized HLO"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_UNKNOWN = "–"
_IDLE = "it applies, but the counts are the same without it"
_LOST_NOTE = "Costs are modelled, not timed. A gain too small for the model to tell counts as a tie, and loses."
_MOST_REASONS = 3  # of one rewrite
_MOST_SOURCES = 3  # of one remark
_MOST_TIMED_LINES = 15


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    numeric: range = range(0)  # columns; a table with none is a list of remarks
    note: str = ""
    tones: list[str] = field(default_factory=list)  # by row: "better", "worse", "chosen" or nothing


def printable(text: str) -> str:
    """Escapes control characters, because names come from files and must not steer a terminal or break a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def figures(findings: Findings) -> list[Table]:
    note = "Per device and call. Counted means read from the compiled program, not timed."
    if any(figure.unit == "cost" for figure in findings.figures):
        note += " The modelled cost only ranks rewrites, and does not predict the time."
        note += "" if findings.profile else " profile=True or --profile measures that."
    rows = [_figure(figure) for figure in findings.figures]
    if findings.status in ("unchanged", "same"):
        table = Table("", ("", "value", "basis"), [(row[0], row[1], row[-1]) for row in rows], range(1, 2), note)
    else:
        tones = [_tone(figure) for figure in findings.figures]
        table = Table("", ("", "before", "after", "change", "basis"), rows, range(1, 4), note, tones)
    return [table] if rows else []


def left_alone(findings: Findings) -> list[Table]:
    rows: list[tuple[str, ...]] = [
        (
            f"{', '.join(left.ops)} ({wording.share_of_time(left)})",
            f"{wording.why_left(left)} Next: {left.next_step}.",
            wording.lines_left(left),
        )
        for left in findings.left_alone
    ]
    note = "" if findings.profile else "Estimated from bytes and FLOPs. profile=True or --profile times the shares."
    return [Table("Left alone", ("ops", "why, and what to try", "source"), rows, note=note)] if rows else []


def profile(findings: Findings) -> list[Table]:
    if not (findings.profile and (lines := findings.profile.lines)):
        return []
    if rest := lines[_MOST_TIMED_LINES:]:
        others = TimedLine(f"the other {len(rest)}", sum(x.before for x in rest), sum(x.after for x in rest), [], [])
        lines = [*lines[:_MOST_TIMED_LINES], others]
    totals = sum(x.before for x in lines), sum(x.after for x in lines)
    sides = 2 if findings.status == "rewritten" else 1

    def row(line: TimedLine) -> tuple[str, ...]:
        mark = "≈ " * (line.basis == ESTIMATED)
        times = [
            (mark + format_seconds(seconds), f"{seconds / total:.0%}") if seconds else (_UNKNOWN, "")
            for seconds, total in zip((line.before, line.after), totals, strict=True)
        ]
        ops = dict.fromkeys(", ".join(kinds[:2]) for kinds in (line.ops_before, line.ops_after) if kinds)
        return (line.source or "no source line", *(x for side in times[:sides] for x in side), " → ".join(ops))

    columns = ("source", *(("before", "share", "after", "share") if sides == 2 else ("time", "share")), "ops")
    note = "Timed for one call, under the profiler. A kernel that fuses several lines counts for one of them."
    if any(line.basis == ESTIMATED for line in lines):
        note += " ≈: XLA runs this loop as one kernel, whose time is split among its lines by their arithmetic."
    return [Table("Where the time goes", columns, list(map(row, lines)), range(1, 1 + 2 * sides), note)]


def remarks(findings: Findings, saved: list[Saving]) -> list[Table]:
    idle = [saving.rewrite for saving in saved if saving.is_nothing]
    useful = [remark for remark in findings.fired if remark.subject not in idle]
    lost = [replace(remark, subject=_against_chosen(remark.subject, findings)) for remark in findings.lost]
    how_to_ask = "savings=True or --savings counts what each saved." * any(x.note == NOT_ASKED for x in saved)
    tables = [
        _remarks("Rewrites that fired", ("rewrite", "what it did", "source"), useful, how_to_ask),
        _savings([saving for saving in saved if saving.rewrite not in idle and saving.note != NOT_ASKED]),
        _remarks("No effect on the compiled program", ("rewrite", "why", ""), [Remark(x, _IDLE) for x in idle]),
        _declined(findings),
        _remarks("Compiled, and not chosen", ("version", "why", ""), lost, _LOST_NOTE),
        _remarks("What remains", ("hint", "what to know", "source"), findings.hints),
    ]
    return [table for table in tables if table.rows]


def all_tactics(findings: Findings) -> list[Table]:
    return [*(tactics(site) for site in findings.tactics if site.is_ranked), *unranked(findings)]


def tactics(site: Tactics) -> Table:
    known = {name: cost for name, cost in site.costs.items() if cost is not None and math.isfinite(cost)}
    best = min(known.values(), default=0)
    rows: list[tuple[str, ...]] = []
    for name, cost in site.costs.items():
        if name in known:
            shown = format_seconds(known[name]) if site.basis == TIMED else format_bytes(known[name])
            over = format_ratio(known[name], best) if site.basis == TIMED else wording.change(best, known[name])
            cells = (shown, over, site.basis)
        else:
            cells = (_UNKNOWN, _UNKNOWN, "not tried" if cost is None else "ruled out")
        rows.append((name, *cells, "chosen" if name == site.chosen else ""))
    columns = ("tactic", "time" if site.basis == TIMED else "cost", "over best", "basis", "")
    note = f"Key in a tactic file: {site.key}  {site.source}".strip()
    return Table(site.name, columns, rows, range(1, 3), note, tones=[row[-1] for row in rows])


def unranked(findings: Findings) -> list[Table]:
    """Sites that took their default or their pin, with no comparison."""
    rows: list[tuple[str, ...]] = [
        (site.key, f"{site.chosen} (of {', '.join(site.costs)}), for {site.name}", site.source)
        for site in findings.tactics
        if not site.is_ranked
    ]
    return [Table("Tactics taken by default or by a pin", ("site", "tactic", "source"), rows)] if rows else []


def _figure(figure: Figure) -> tuple[str, ...]:
    old, new = figure.before, figure.after
    change = _UNKNOWN if old is None or new is None else wording.change(old, new)
    return (figure.label, shown_value(old, figure.unit), shown_value(new, figure.unit), change, figure.basis)


def shown_value(value: float | None, unit: str) -> str:
    if value is None:
        return _UNKNOWN
    if unit in ("bytes", "cost"):
        return ("-" if value < 0 else "") + format_bytes(abs(value))
    return format(value, {"count": ",", "passes": ".1f"}[unit])


def _tone(figure: Figure) -> str:
    if figure.before is None or figure.after is None or math.isclose(figure.before, figure.after, rel_tol=0.005):
        return ""
    return "better" if figure.after < figure.before else "worse"


def _against_chosen(name: str, findings: Findings) -> str:
    """Names a candidate by how its rewrites differ from the chosen one's, since they share most."""
    own, chosen = name.split(" + "), list(dict.fromkeys(remark.subject for remark in findings.fired))
    differences = {"with": [x for x in own if x not in chosen], "without": [x for x in chosen if x not in own]}
    words = [f"{word} {', '.join(names)}" for word, names in differences.items() if names]
    return "; ".join(words) or "with other tactics"


def _remarks(title: str, columns: tuple[str, ...], found: list[Remark], note: str = "") -> Table:
    """Remarks that differ only in their source share a row."""
    alike: dict[tuple[str, str], list[Remark]] = {}
    for remark in found:
        alike.setdefault((remark.subject, remark.text), []).append(remark)
    rows: list[tuple[str, ...]] = []
    for (subject, text), group in alike.items():
        times, sources = sum(x.times for x in group), [x.source for x in group if x.source]
        rows.append((subject, text + f" ({times} times)" * (times > 1), wording.some(sources, _MOST_SOURCES)))
    return Table(title, columns, rows, note=note)


def _declined(findings: Findings) -> Table:
    rows: list[tuple[str, ...]] = []
    for name, reasons in wording.reasons(findings).items():
        rows += [(name, x.text, wording.some(x.sources, _MOST_SOURCES)) for x in reasons[:_MOST_REASONS]]
        if rest := reasons[_MOST_REASONS:]:
            rows.append((name, f"and {len(rest)} more, which the JSON report lists", ""))
    return Table("Declined", ("rewrite", "why", "source"), rows)


def _savings(saved: list[Saving]) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            x.rewrite,
            *(shown_value(count, "count") for count in (x.kernels, x.collectives)),
            *(shown_value(size, "bytes") for size in (x.memory_bytes, x.wire_bytes, x.scratch_bytes)),
            _UNKNOWN if x.cost_without is None else wording.change(1, x.cost_without),
            x.note,
        )
        for x in saved
    ]
    columns = ("rewrite", "kernels", "collectives", "memory", "wire", "scratch", "cost without it", "")
    note = "Counted, against the program compiled without that rewrite. Rewrites interact, so rows do not add up."
    return Table("What each saved", columns, rows, range(1, 7), note)
