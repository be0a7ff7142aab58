"""What became of one module, and the counts over many."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

PLAIN = "plain XLA"  # the stage whose faults are not hlotool's
LOADING = "loading"


class Status(StrEnum):
    RIGHT = "right"
    SKIPPED = "skipped"
    WRONG = "wrong"
    FAILED = "failed"  # hlotool fell back, raised, crashed or hung


@dataclass
class Verdict:
    status: Status = Status.RIGHT
    reason: str = ""  # for a skip, in words that many modules can share
    detail: str = ""
    references: list[str] = field(default_factory=list)  # what each form of the module was held to
    rewrites: set[tuple[str, str]] = field(default_factory=set)  # a route, and a rewrite that fired on it
    notes: list[str] = field(default_factory=list)

    @property
    def remarks(self) -> list[str]:
        own = ": ".join(filter(None, (self.status, self.reason, self.detail)))
        return self.notes if self.status is Status.RIGHT else [*self.notes, own]


class Skipped(Exception):
    """Its arguments are a verdict's reason and detail."""


def summary(verdicts: Sequence[Verdict]) -> str:
    def section(title: str, total: int, parts: Iterable[str] = ()) -> list[str]:
        return [f"{total:6} {title}", *(f"{count:12} {part}" for part, count in sorted(Counter(parts).items()))]

    having = {status: [verdict for verdict in verdicts if verdict.status is status] for status in Status}
    run, skipped = having[Status.RIGHT] + having[Status.WRONG], having[Status.SKIPPED]
    rewritten = [verdict for verdict in run if verdict.rewrites]
    lines = [
        *section("modules", len(verdicts)),
        *section("run", len(run), (reference for verdict in run for reference in verdict.references)),
        *section("rewritten", len(rewritten), (": ".join(pair) for verdict in rewritten for pair in verdict.rewrites)),
        *section("skipped", len(skipped), (verdict.reason for verdict in skipped)),
        *section("wrong", len(having[Status.WRONG])),
        *section("failed", len(having[Status.FAILED])),
    ]
    return "\n".join(lines)
