"""Counts shortlist, and the machine decides: races the counted choice against the original, on results and speed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import jax
import numpy as np

from hlotool.driver import cost, estimates
from hlotool.driver.cost import Candidate
from hlotool.driver.counting import Counts
from hlotool.driver.outcome import Race
from hlotool.driver.search import Budget, Heat, Standing, search
from hlotool.driver.verification import memory, repeating
from hlotool.driver.workbench import Workbench
from hlotool.errors import Declined
from hlotool.ir import query, trip_limits
from hlotool.rewrite.passes import by_suspicion
from hlotool.tune import timing
from hlotool.tune.challenge import RACE_SECONDS, Challenge, OutOfMemory
from hlotool.xla.calls import Call
from hlotool.xla.peers import Peers
from hlotool.xla.trial import Trial

_SHORTENED_SECONDS, _LONG_SECONDS, _LONGEST_SECONDS = 0.1, 0.3, 10  # of one run, as counted
_SALVAGE_SECONDS, _FEWEST_SALVAGES = 5, 2


@dataclass(frozen=True)
class Occasion:
    """What a race has to go on."""

    call: Call | None
    peers: Peers
    have_met: bool  # every host is known to be building this program now
    build_seconds: float  # that the original and the counted choice took


def run(counted: Candidate, counts: Counts, occasion: Occasion, on_speed: bool) -> tuple[Candidate, Race]:
    """Gives what is to run. Without `on_speed`, only other results overrule the counted choice."""
    bench, original, peers = counts.bench, counts.bench.original, occasion.peers
    if skip := _obstacle(original, counted, occasion):
        return counted, skip
    try:
        track, finalist = _short_enough(bench, counted, occasion)
        trial = _agreed_trial(bench.original, occasion)
        judge = Challenge(track, replace(counts, bench=track), trial, peers, on_speed)
        if not judge.admits_finalist(finalist):
            bench.notes.fail(judge.fault, pins=counted.log.chosen)
            return original, Race(how="its results differed")
    except Declined as declined:
        return counted, Race(how=str(declined))
    except OutOfMemory:
        return counted, Race(how="it ran out of memory")

    def heats(standing: Standing) -> Iterator[Heat]:
        yield [finalist, track.original]
        assert finalist.recipe is not None
        for rewrites in _suspects(finalist):
            if standing.best is not track.original or judge.fault:
                return
            dropped[:] = rewrites
            yield [track.without(finalist.recipe, rewrites), track.original]

    dropped: list[str] = []
    left = _SALVAGE_SECONDS - max(peers.gather(occasion.build_seconds))  # a slow compile leaves no time for more
    budget = Budget(seconds=left, fewest_builds=_FEWEST_SALVAGES * (left > 0), peers=peers)
    winner = search(track, heats, judge, budget)
    chosen = winner if track is bench else _at_full_length(bench, counted, winner is track.original, dropped, peers)
    if judge.fault:
        bench.notes.fail(judge.fault, pins=counted.log.chosen)
    for name, reason in track.notes.lost:
        bench.notes.lose(name, reason)
    seconds = judge.seconds[-1 if chosen is not original else 0]
    if occasion.call is None:
        return chosen, Race(seconds, "on random inputs", _needed_bytes(original, counted))
    return chosen, Race(seconds, "" if track is bench else "on the first trips of its loops")


def _obstacle(original: Candidate, counted: Candidate, occasion: Occasion) -> Race | None:
    """The same on every host that has met."""
    target, peers, needed = original.target, occasion.peers, _needed_bytes(original, counted)
    if reason := repeating.obstacle(original) or repeating.unknown_call(original):
        own = Race(how=reason)
    elif occasion.call is None and (not target.is_checked or peers.are_several or original.traffic.guesses_trips):
        own = Race(how="it was compiled ahead of time", awaits_bytes=needed)
    elif not repeating.may_launch(target):
        own = Race(how="it runs on several devices, and was not called from the main thread", awaits_bytes=needed)
    elif not memory.has_room(target, needed):
        own = Race(how="its runs would take over half of the free memory", awaits_bytes=needed)
    else:
        own = None
    if peers.are_several and not occasion.have_met:
        return own or Race(how="not every host was calling it")
    answers = peers.gather([own and own.how, counted.log.chosen])
    if other := next((reason for reason, _ in answers if reason), None):
        return own or Race(how=f"on another host {other}")
    return None if all(pins == counted.log.chosen for _, pins in answers) else Race(how="the hosts chose differently")


def _needed_bytes(original: Candidate, counted: Candidate) -> int:
    """On each device: two sets of results and their differences, moved and donated inputs, and scratch."""
    traffic, has_donated = original.traffic, bool(query.donated_arguments(query.entry_function(original.module)))
    scratch = max(each.scratch + each.fft_scratch for each in (traffic, counted.traffic))
    return 2 * traffic.outputs + (1 + has_donated) * traffic.arguments + max(scratch, traffic.outputs)


def _short_enough(bench: Workbench, counted: Candidate, occasion: Occasion) -> tuple[Workbench, Candidate]:
    """The program itself, or else one with fewer trips. XLA cannot cancel a run."""
    original, peers, costs = bench.original, occasion.peers, bench.original.target.costs
    source = counted.recipe and bench.sources.of(counted.recipe)
    assert counted.recipe and source
    seconds = max(peers.gather((original.cost + costs.flop * estimates.flops(source.graph)) / costs.bytes_per_second))
    build_seconds = max(peers.gather(occasion.build_seconds))
    is_open_ended = original.traffic.guesses_trips
    if is_open_ended and build_seconds > RACE_SECONDS + 2 * seconds:
        raise Declined("it has a loop of unknown length, and a copy with fewer trips would take too long to compile")
    module = None
    if is_open_ended or (seconds > _LONG_SECONDS and 2 * seconds > build_seconds):
        share = _SHORTENED_SECONDS / max(seconds, 1e-9)
        module = trip_limits.limited(original.module, share, int(np.clip(share**0.5, 4, 64)))
    if module is None:
        if is_open_ended or seconds > _LONGEST_SECONDS:
            raise Declined("one run might take too long")
        return bench, counted
    track, finalist = Workbench(module, bench.compiler, bench.settings, bench.cache_bytes, bench.unknown), None
    with track.notes.guarding("shortening"):
        recipe = replace(counted.recipe, is_binding=False).pinning(counted.log.chosen)
        if rewriting := track.compile_original().rewrite(recipe):
            finalist = track.build(track.without(recipe, set(rewriting.log.rewrites) - set(counted.log.rewrites)))
    is_built = isinstance(finalist, Candidate) and not cost.why_unsafe(finalist, track.original, bench.compiler)
    is_short = is_built and track.original.cost / costs.bytes_per_second <= _LONGEST_SECONDS
    if not all(peers.gather(is_short and finalist.log.rewrites != [])):  # type: ignore[union-attr]
        raise Declined("its loops are too long, and could not be cut short")
    assert isinstance(finalist, Candidate)
    return track, finalist


def _at_full_length(
    bench: Workbench, counted: Candidate, has_lost: bool, dropped: list[str], peers: Peers
) -> Candidate:
    if has_lost or not dropped:
        return bench.original if has_lost else counted
    assert counted.recipe is not None
    built = bench.build(bench.without(counted.recipe, dropped))
    is_sound = isinstance(built, Candidate) and not cost.why_it_loses(
        built, bench.original, bench.original, bench.compiler
    )
    return built if all(peers.gather(is_sound)) and isinstance(built, Candidate) else bench.original


def _agreed_trial(original: Candidate, occasion: Occasion) -> Trial:
    trial = timing.trial_of(original, occasion.call)
    if reasons := [each for each in occasion.peers.gather(trial if isinstance(trial, str) else "") if each]:
        raise Declined(reasons[0])
    assert isinstance(trial, Trial)
    for array in jax.live_arrays() if occasion.peers.are_several else ():  # earlier collectives must have finished
        with suppress(Exception):  # its own reader will hear of that
            array.block_until_ready()
    return trial


def _suspects(finalist: Candidate) -> Iterator[list[str]]:
    """Each rewrite alone, the likeliest to do harm first. Then all those that trade one cost for another."""
    trading, removing = by_suspicion(finalist.log.rewrites)
    singles = [[name] for name in (*trading, *removing)] if len(finalist.log.rewrites) > 1 else []
    yield from singles
    if len(trading) > 1 and removing:
        yield trading
