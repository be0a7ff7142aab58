"""What each rewrite saved: the chosen program is compiled again without it, and both are counted."""

from collections.abc import Callable
from functools import cache

from hlotool.driver.cost import Candidate
from hlotool.driver.outcome import Outcome
from hlotool.driver.workbench import Workbench
from hlotool.report.model import NOT_ASKED, Saving
from hlotool.settings import LEAVE, Settings
from hlotool.xla.compiling.compiler import Compiler


def savings(outcome: Outcome, compiler: Compiler, settings: Settings, may_compile: bool) -> list[Saving]:
    names = outcome.chosen.log.rewrites
    if len(names) == 1:
        return [_saving(names[0], outcome.original, outcome.chosen, "against the original")]
    if not may_compile:
        return [Saving(name, NOT_ASKED) for name in names]
    idle = Workbench(outcome.original.module, compiler, settings, outcome.cache_bytes, outcome.unknown)
    bench = cache(idle.compile_original)
    return [_without(name, outcome, bench) for name in names]


def _without(name: str, outcome: Outcome, bench: Callable[[], Workbench]) -> Saving:
    chosen, sites = outcome.chosen, [ranking.site for ranking in outcome.sites]
    if not any(site.rewrite == name for site in sites):
        return Saving(name, "cannot be turned off alone")
    pins = {site.key: LEAVE if site.rewrite == name else site.chosen for site in sites}
    if isinstance(other := bench().build(bench().pinned(pins)), str):
        return Saving(name, "the program does not build without it")
    left = other.log.rewrites
    if name in left:
        return Saving(name, "cannot be turned off alone")
    differences = {
        "includes": [x for x in chosen.log.rewrites if x != name and x not in left],
        "against": [x for x in left if x not in chosen.log.rewrites],
    }
    notes = [f"{word} {', '.join(names)}" for word, names in differences.items() if names]
    return _saving(name, other, chosen, "; ".join(notes))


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
