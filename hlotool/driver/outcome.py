"""What became of one program."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hlotool.driver.cost import Candidate, Ranking
from hlotool.driver.workbench import Workbench
from hlotool.rewrite.common.log import Event, Site
from hlotool.settings import LEAVE, PROGRAM
from hlotool.xla.compiling import logs

REWRITE = "rewrite"
SHORTENED = "on the first trips of its loops"


@dataclass(frozen=True)
class Race:
    """The original against a rewrite, on the machine."""

    seconds: tuple[float, float] | None = None  # for one call of each
    how: str = ""  # on what it ran, if not the call itself. Without seconds, why it did not run
    awaits_bytes: int | None = None  # the free memory with which a later call would race, if one should

    @property
    def was_shortened(self) -> bool:
        return self.how == SHORTENED

    @staticmethod
    def from_json(fields: dict[str, Any] | None) -> "Race | None":
        return Race(**{**fields, "seconds": fields["seconds"] and tuple(fields["seconds"])}) if fields else None


@dataclass
class Outcome:
    original: Candidate
    chosen: Candidate
    lost: list[tuple[str, str]] = field(default_factory=list)  # a candidate's name, and why
    declined: list[Event] = field(default_factory=list)
    failure: str | None = None  # the first one
    sites: list[Ranking] = field(default_factory=list)
    cache_bytes: int | None = None  # that tiles were cut for
    unknown: frozenset[str] = frozenset()  # the rewrites that a tactic file's writer did not have
    race: Race | None = None
    warnings: list[str] = field(default_factory=list)  # XLA's, about the chosen program
    spared_warnings: list[str] = field(default_factory=list)  # their messages, if only the original has them
    original_seconds: float = 0  # that this process spent in compiling the original

    @property
    def is_rewritten(self) -> bool:
        return self.chosen is not self.original


def concluded(
    bench: Workbench,
    chosen: Candidate,
    runner_up: Candidate | None = None,
    rank: Callable[[Site], Ranking] | None = None,
    race: Race | None = None,
) -> Outcome:
    """Tells of any fault. If the original won, the sites are the `runner_up`'s, so that a user can still turn it on."""
    original, notes = bench.original, bench.notes
    with_sites = chosen if chosen is not original else runner_up or original
    chosen = chosen if chosen.log.fired else original
    whole = Site(PROGRAM, "the whole program", "", (LEAVE, REWRITE), LEAVE if chosen is original else REWRITE)
    sites = [whole, *with_sites.log.sites.values()]
    rankings = [rank(x) if rank else Ranking(x, notes.seconds.get(x.key, {}), x.key in notes.seconds) for x in sites]
    if race and race.seconds and not rank:
        rankings[0] = Ranking(whole, dict(zip((LEAVE, REWRITE), race.seconds, strict=True)), timed=True)
    elif with_sites.log.fired and not rank:
        rankings[0] = Ranking(whole, {LEAVE: original.cost, REWRITE: with_sites.cost}, timed=False)
    kept = "the original program" if chosen is original else "the other rewrites"
    notes.tell_fault(kept, original.target, bench.settings)
    failure = notes.fault.reason if notes.fault else None
    told = list(notes.lost), list(notes.declined), failure
    warnings = bench.warnings_about(chosen)
    before, after = (list(map(logs.message_of, each)) for each in (bench.warnings_about(original), warnings))
    compiled = warnings, [x for x in dict.fromkeys(before) if x not in after], bench.original_seconds
    return Outcome(original, chosen, *told, rankings, bench.cache_bytes, bench.unknown, race, *compiled)
