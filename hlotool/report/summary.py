"""What `hlotool optimize` prints by default: a few lines in plain words."""

from hlotool.driver.cost import NO_GAIN
from hlotool.report import wording
from hlotool.report.model import Figure, Findings, LeftAlone
from hlotool.report.tables import shown_value
from hlotool.rewrite.passes import purposes

_MOST_LINES = 14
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
    notes = findings.notes[:_MOST_NOTES]
    # Without a clock or a rewrite to name, the largest op of a small program is no news.
    left = [x for x in findings.left_alone[:1] if x.rewrite or findings.profile]
    first, told = [line for x in left for line in _left_alone(x)], {x.rewrite for x in left}
    if findings.status != "rewritten":
        tried = [f"  - Tried {lost.subject}, but {lost.text}" for lost in findings.lost[:_MOST_REWRITES]]
        return [
            findings.verdict,
            *[*first, *tried, *_declined(findings, told)[:_MOST_REWRITES]][: _MOST_LINES - 3],
            *notes,
        ]
    by_key = {figure.key: figure for figure in findings.figures}
    timed = f" {wording.timing(findings.profile, True)}" if findings.profile else ""
    head = [f"Rewritten for {findings.target}.{timed}", *_rewrites(findings)]
    tail = [
        "For each device and call, counted from the compiled programs and not timed:",
        *(_figure(label, figure) for key, label in _LABELS.items() if (figure := by_key[key]).before or figure.after),
        *notes,
    ]
    declined = _declined(findings, {*told, *(remark.subject for remark in findings.fired)})
    return [*head, *[*first, *declined][: _MOST_LINES - len(head) - len(tail)], *tail]


def _left_alone(left: LeftAlone) -> list[str]:
    where = f" ({wording.lines_left(left)})" if left.source else ""
    return [
        f"  - Left alone: {left.ops[0]}, {wording.share_of_time(left)}{where}.",
        f"    {wording.why_left(left)} Next: {left.next_step}.",
    ]


def _rewrites(findings: Findings) -> list[str]:
    """Those of a candidate that tied with the original are left out, since the gain is the others'."""
    idle = {name for lost in findings.lost if lost.text == NO_GAIN for name in lost.subject.split(" + ")}
    fired = list(dict.fromkeys(remark.subject for remark in findings.fired))
    names = [name for name in fired if name not in idle] or fired
    shown = names if len(names) <= _MOST_REWRITES else names[: _MOST_REWRITES - 1]
    rest = [f"  - Also: {', '.join(names[len(shown) :])}"] if shown != names else []
    return [*(f"  - {purposes()[name]} ({name})" for name in shown), *rest]


def _declined(findings: Findings, but: set[str]) -> list[str]:
    """The commonest reason of each rewrite."""
    return [
        f"  - Could not use {name}: {first.text}" + (f" ({wording.some(first.sources, 1)})" if first.sources else "")
        for name, (first, *_) in wording.reasons(findings).items()
        if name not in but
    ]


def _figure(label: str, figure: Figure) -> str:
    before, after = (shown_value(value, figure.unit) for value in (figure.before, figure.after))
    change = wording.change(figure.before or 0, figure.after or 0)
    return f"  {label:22}{before:>10}" + (", unchanged" if before == after else f" → {after}, {change}")
