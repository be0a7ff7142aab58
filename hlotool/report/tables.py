"""The findings as tables of words, which the terminal, Markdown and HTML each lay out in their own way."""

import math
import re
from dataclasses import dataclass, field

from hlotool.report.model import TIMED, Figure, Findings, Remark, Saving, Tactics
from hlotool.units import format_bytes, format_ratio, format_seconds

DIFF_TITLES = {"stablehlo": "StableHLO", "hlo": "Optimized HLO"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_UNKNOWN = "–"


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    numeric: range = range(0)  # columns; a table with none is a list of remarks
    note: str = ""
    tones: list[str] = field(default_factory=list)  # by row: "better", "worse", "chosen" or nothing


def printable(text: str) -> str:
    """Names come from files, and must not steer a terminal or break a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def figures(findings: Findings) -> list[Table]:
    rows = [_figure(figure) for figure in findings.figures]
    note = "Per device and call. Counted means read from the compiled program, not timed."
    tones = [_tone(figure) for figure in findings.figures]
    return [Table("", ("", "before", "after", "ratio", "basis"), rows, range(1, 4), note, tones)] if rows else []


def remarks(findings: Findings, saved: list[Saving]) -> list[Table]:
    tables = [
        _remarks("Rewrites that fired", ("rewrite", "what it did", "source"), findings.fired),
        _savings(saved),
        _remarks("Declined", ("rewrite", "why", "source"), findings.declined),
        _remarks("Compiled, and not chosen", ("rewrites", "why", ""), findings.lost),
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
            shown = format_seconds(known[name]) if site.basis == TIMED else f"{known[name]:.3g}"
            cells = (shown, format_ratio(known[name], best), site.basis)
        else:
            cells = (_UNKNOWN, _UNKNOWN, "not tried" if cost is None else "ruled out")
        rows.append((name, *cells, "chosen" if name == site.chosen else ""))
    columns = ("tactic", "time" if site.basis == TIMED else "cost", "over best", "basis", "")
    return Table(
        site.name, columns, rows, range(1, 3), f"Site {site.key}  {site.source}".strip(), [r[-1] for r in rows]
    )


def unranked(findings: Findings) -> list[Table]:
    """Sites that took their default or their pin, with no comparison."""
    rows: list[tuple[str, ...]] = [
        (site.key, f"{site.chosen} (of {', '.join(site.costs)}), for {site.name}", site.source)
        for site in findings.tactics
        if not site.is_ranked
    ]
    return [Table("Tactics taken without a comparison", ("site", "tactic", "source"), rows)] if rows else []


def _figure(figure: Figure) -> tuple[str, ...]:
    old, new = figure.before, figure.after
    ratio = _UNKNOWN if old is None or new is None else format_ratio(new, old)
    return (figure.label, _value(old, figure.unit), _value(new, figure.unit), ratio, figure.basis)


def _value(value: float | None, unit: str) -> str:
    if value is None:
        return _UNKNOWN
    if unit == "bytes":
        return ("-" if value < 0 else "") + format_bytes(abs(value))
    return format(value, {"count": ",", "passes": ".1f", "cost": ".3g"}[unit])


def _tone(figure: Figure) -> str:
    if figure.before is None or figure.after is None or math.isclose(figure.before, figure.after, rel_tol=0.005):
        return ""
    return "better" if figure.after < figure.before else "worse"


def _remarks(title: str, columns: tuple[str, ...], found: list[Remark]) -> Table:
    return Table(title, columns, [(x.subject, x.text + (f" (×{x.times})" * (x.times > 1)), x.source) for x in found])


def _savings(saved: list[Saving]) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            x.rewrite,
            *(_value(count, "count") for count in (x.kernels, x.collectives)),
            *(_value(size, "bytes") for size in (x.memory_bytes, x.wire_bytes, x.scratch_bytes)),
            _UNKNOWN if x.cost_without is None else f"×{x.cost_without:.2f}",
            x.note,
        )
        for x in saved
    ]
    columns = ("rewrite", "kernels", "collectives", "memory", "wire", "scratch", "cost without it", "")
    note = "Counted, against the program compiled without that rewrite. Rewrites interact, so rows do not add up."
    return Table("What each saved", columns, rows, range(1, 7), note)
