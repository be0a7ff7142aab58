"""What `hlotool optimize` prints by default: a few lines in plain words."""

from collections.abc import Iterator

from hlotool.driver.cost import NO_GAIN
from hlotool.report.model import Figure, Findings
from hlotool.report.tables import shown_value
from hlotool.rewrite.passes import purposes

_MOST_REWRITES = 5
_MOST_NOTES = 2
_LABELS = {
    "memory_bytes": "memory traffic",
    "wire_bytes": "sent to other devices",
    "scratch_bytes": "scratch memory",
    "kernels": "kernels",
    "collectives": "collectives",
}


def lines(findings: Findings) -> list[str]:
    """At most 14, the verdict first."""
    if findings.status != "rewritten":
        return [findings.verdict, *_reasons(findings), *findings.notes[:_MOST_NOTES]]
    by_key = {figure.key: figure for figure in findings.figures}
    return [
        f"Rewritten for {findings.target}. Estimated run time: {_change(by_key['cost'])}.",
        *_rewrites(findings),
        "For each device and call, counted from the compiled programs and not timed:",
        *(_figure(label, figure) for key, label in _LABELS.items() if (figure := by_key[key]).before or figure.after),
        *findings.notes[:_MOST_NOTES],
    ]


def _rewrites(findings: Findings) -> list[str]:
    """Those of a candidate that tied with the original are left out, since the gain is the others'."""
    idle = {name for lost in findings.lost if lost.text == NO_GAIN for name in lost.subject.split(" + ")}
    fired = list(dict.fromkeys(remark.subject for remark in findings.fired))
    names = [name for name in fired if name not in idle] or fired
    shown = names if len(names) <= _MOST_REWRITES else names[: _MOST_REWRITES - 1]
    rest = [f"  - Also: {', '.join(names[len(shown) :])}"] if shown != names else []
    return [*(f"  - {purposes()[name]} ({name})" for name in shown), *rest]


def _reasons(findings: Findings) -> Iterator[str]:
    yield from (f"  - Tried {lost.subject}, but {lost.text}" for lost in findings.lost)
    declined = dict.fromkeys(f"  - Could not use {remark.subject}: {remark.text}" for remark in findings.declined)
    yield from list(declined)[:_MOST_REWRITES]


def _figure(label: str, figure: Figure) -> str:
    before, after = (shown_value(value, figure.unit) for value in (figure.before, figure.after))
    return f"  {label:22}{before:>10}" + (", unchanged" if before == after else f" → {after}, {_change(figure)}")


def _change(figure: Figure) -> str:
    before, after = figure.before or 0, figure.after or 0
    if not (before and after):
        return "none left" if before else "none before"
    if not 0.01 <= after / before <= 2:
        return f"{after / before:.1f} times as much" if after > before else "over 99% less"
    return f"{abs(after / before - 1):.0%} {'more' if after > before else 'less'}"
