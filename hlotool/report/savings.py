"""What each rewrite saved: the chosen program is compiled again without it, and both are counted."""

from collections.abc import Callable
from functools import cache, partial

from hlotool.driver.cost import Candidate
from hlotool.driver.pipeline import Outcome, Workbench
from hlotool.report.model import NOT_ASKED, Saving
from hlotool.settings import LEAVE, Settings
from hlotool.xla.compiler import Compiler


def savings(outcome: Outcome, compiler: Compiler, settings: Settings, may_compile: bool) -> list[Saving]:
    names = _rewrites(outcome.chosen)
    if len(names) == 1:
        return [_saving(names[0], outcome.original, outcome.chosen, "against the original")]
    if not may_compile:
        return [Saving(name, NOT_ASKED) for name in names]
    bench = cache(partial(Workbench, outcome.original.module, compiler, settings, outcome.cache_bytes))
    return [_without(name, outcome, bench) for name in names]


def _without(name: str, outcome: Outcome, bench: Callable[[], Workbench]) -> Saving:
    chosen, sites = outcome.chosen, [ranking.site for ranking in outcome.sites]
    if not any(site.rewrite == name for site in sites):
        return Saving(name, "cannot be turned off alone")
    other = bench().candidate({site.key: LEAVE if site.rewrite == name else site.chosen for site in sites})
    if other is None:
        return Saving(name, "the program does not build without it")
    left = _rewrites(other)
    if name in left:
        return Saving(name, "cannot be turned off alone")
    differences = {
        "includes": [x for x in _rewrites(chosen) if x != name and x not in left],
        "against": [x for x in left if x not in _rewrites(chosen)],
    }
    notes = [f"{word} {', '.join(names)}" for word, names in differences.items() if names]
    return _saving(name, other, chosen, "; ".join(notes))


def _rewrites(candidate: Candidate) -> list[str]:
    return list(dict.fromkeys(event.rewrite for event in candidate.log.fired))


def _saving(name: str, without: Candidate, chosen: Candidate, note: str) -> Saving:
    old, new = without.traffic, chosen.traffic
    return Saving(
        name,
        note,
        kernels=old.kernels - new.kernels,
        collectives=old.collectives - new.collectives,
        memory_bytes=old.memory - new.memory,
        wire_bytes=old.wire - new.wire,
        scratch_bytes=old.scratch - new.scratch,
        cost_without=without.cost / chosen.cost if chosen.cost else None,
    )
