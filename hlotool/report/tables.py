"""The findings as tables of words, which the terminal, Markdown and HTML each lay out in their own way."""

import math
import re
from dataclasses import dataclass, field, replace

from hlotool.report.model import TIMED, Figure, Findings, Remark, Saving, Tactics
from hlotool.units import format_bytes, format_ratio, format_seconds

DIFF_TITLES = {"stablehlo": "StableHLO", "hlo": "Optimized HLO"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_UNKNOWN = "–"
_IDLE = "it applies, but the counts are the same without it"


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
        note += " The modelled cost is the memory traffic that would take as long as the whole call."
    rows = [_figure(figure) for figure in findings.figures]
    if findings.status in ("unchanged", "same"):
        table = Table("", ("", "value", "basis"), [(row[0], row[1], row[-1]) for row in rows], range(1, 2), note)
    else:
        tones = [_tone(figure) for figure in findings.figures]
        table = Table("", ("", "before", "after", "ratio", "basis"), rows, range(1, 4), note, tones)
    return [table] if rows else []


def remarks(findings: Findings, saved: list[Saving]) -> list[Table]:
    idle = [saving.rewrite for saving in saved if saving.is_nothing]
    useful = [remark for remark in findings.fired if remark.subject not in idle]
    lost = [replace(remark, subject=_against_chosen(remark.subject, findings)) for remark in findings.lost]
    tables = [
        _remarks("Rewrites that fired", ("rewrite", "what it did", "source"), useful),
        _savings([saving for saving in saved if saving.rewrite not in idle]),
        _remarks("No effect on the compiled program", ("rewrite", "why", ""), [Remark(x, _IDLE) for x in idle]),
        _remarks("Declined", ("rewrite", "why", "source"), findings.declined),
        _remarks("Compiled, and not chosen", ("version", "why", ""), lost),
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
            cells = (shown, format_ratio(known[name], best), site.basis)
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
    ratio = _UNKNOWN if old is None or new is None else format_ratio(new, old)
    return (figure.label, shown_value(old, figure.unit), shown_value(new, figure.unit), ratio, figure.basis)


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


def _remarks(title: str, columns: tuple[str, ...], found: list[Remark]) -> Table:
    return Table(title, columns, [(x.subject, x.text + (f" (×{x.times})" * (x.times > 1)), x.source) for x in found])


def _savings(saved: list[Saving]) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            x.rewrite,
            *(shown_value(count, "count") for count in (x.kernels, x.collectives)),
            *(shown_value(size, "bytes") for size in (x.memory_bytes, x.wire_bytes, x.scratch_bytes)),
            _UNKNOWN if x.cost_without is None else f"×{x.cost_without:.2f}",
            x.note,
        )
        for x in saved
    ]
    columns = ("rewrite", "kernels", "collectives", "memory", "wire", "scratch", "cost without it", "")
    note = "Counted, against the program compiled without that rewrite. Rewrites interact, so rows do not add up."
    return Table("What each saved", columns, rows, range(1, 7), note)
