"""Words that the summary and the tables share. A count changes by a share, and only a time by a factor."""

import re
from collections import Counter
from dataclasses import dataclass

from hlotool.driver.outcome import Race
from hlotool.report.model import TIMED, Findings, LeftAlone, Profile
from hlotool.units import format_seconds

_SAME_TIME = 1.03


@dataclass(frozen=True)
class Reason:
    text: str
    sources: list[str]


def change(before: float, after: float) -> str:
    if not (before and after):
        return "none left" if before else "none before" if after else "same"
    if after / before < 0.01:
        return "over 99% less"
    share = f"{abs(after / before - 1):,.0%}"
    return "same" if share == "0%" else f"{share} {'more' if after > before else 'less'}"


def timing(profile: Profile, is_rewritten: bool) -> str:
    timed = "Timed on random inputs" if profile.inputs == "random" else "Timed"
    if not is_rewritten:
        return f"{timed}: {format_seconds(profile.before)} a call."
    return f"{timed}: {_times(profile.before, profile.after)} a call, {_speed(profile.before, profile.after)}."


def raced(race: Race) -> str:
    assert race.seconds is not None
    return f"timed {_speed(*race.seconds)} ({_times(*race.seconds)} {race.how or 'a call'})"


def _times(before: float, after: float) -> str:
    return f"{format_seconds(before)} → {format_seconds(after)}"


def _speed(before: float, after: float) -> str:
    slow, fast = max(before, after), min(before, after)
    return (
        "about the same"
        if slow < _SAME_TIME * fast
        else f"{slow / fast:.2f}× {'faster' if after < before else 'slower'}"
    )


def share_of_time(left: LeftAlone) -> str:
    return f"{'' if left.basis == TIMED else 'an estimated '}{left.share:.0%} of the time"


def why_left(left: LeftAlone) -> str:
    return f"Could not use {left.rewrite}: {left.reason}." if left.rewrite else sentence(left.reason)


def lines_left(left: LeftAlone) -> str:
    return left.source + f" and {left.other_lines} more" * bool(left.source and left.other_lines)


def why_unchanged(findings: Findings) -> str:
    """The one reason that tells most."""
    if findings.lost:
        return f"Tried {findings.lost[0].subject}, but {findings.lost[0].text}."
    if findings.left_alone:
        left = findings.left_alone[0]
        return f"{left.ops[0]} takes {share_of_time(left)}. {why_left(left)}"
    if findings.declined:
        return f"Could not use {findings.declined[0].subject}: {findings.declined[0].text}."
    return findings.notes[0] if findings.notes else "No rewrite applies."


def sentence(words: str) -> str:
    return f"{words if words.startswith('hlotool') else words[:1].upper() + words[1:]}."


def reasons(findings: Findings) -> dict[str, list[Reason]]:
    """Why each rewrite declined, commonest first. Rewrites that fired nowhere come before the others."""
    places: dict[str, dict[str, Counter[str]]] = {}
    for remark in findings.declined:
        places.setdefault(remark.subject, {}).setdefault(remark.text, Counter())[remark.source] += remark.times
    fired = {remark.subject for remark in findings.fired}
    return {
        name: [
            Reason(text, list(filter(None, sources)))
            for text, sources in sorted(places[name].items(), key=lambda pair: -pair[1].total())
        ]
        for name in sorted(places, key=fired.__contains__)
    }


def caller_and_library(source: str) -> tuple[str, str]:
    """The two lines that `query.source_of` joins. The second may be empty."""
    both = re.fullmatch(r"(.*:\d+) → (.*:\d+)", source)
    return (both[1], both[2]) if both else (source, "")


def some(sources: list[str], most: int) -> str:
    """Names a caller once for its neighbouring lines in a library."""
    shown, last = [], ""
    for source in sorted(sources[:most]):
        caller, library = caller_and_library(source)
        shown.append(library if library and caller == last else source)
        last = caller if library else ""
    return ", ".join(shown) + (f" and {len(sources) - most} more" if sources[most:] else "")
