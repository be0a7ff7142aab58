"""Counts shortlist, and the machine decides: races the counted choice against the original, on results and speed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxlib.mlir import ir

from hlotool.driver import cost, estimates
from hlotool.driver.cost import Candidate
from hlotool.driver.counting import Counts
from hlotool.driver.outcome import SHORTENED, Race
from hlotool.driver.pipeline import Shortlist
from hlotool.driver.recipe import Recipe
from hlotool.driver.search import Budget, Heat, Standing, search
from hlotool.driver.verification import memory, repeating
from hlotool.driver.workbench import Workbench
from hlotool.errors import Declined
from hlotool.ir import query, trip_limits
from hlotool.tune import moves, timing
from hlotool.tune.challenge import RACE_SECONDS, Challenge, Unproved
from hlotool.tune.moves import Move
from hlotool.xla.devices.peers import Peers
from hlotool.xla.execution.trial import Trial
from hlotool.xla.intercepting.calls import Call

_SHORTENED_SECONDS, _LONG_SECONDS, _LONGEST_SECONDS = 0.1, 0.3, 10  # of one run, as counted
_SALVAGE_SECONDS, _FEWEST_SALVAGES = 5, 2


@dataclass(frozen=True)
class Occasion:
    """What a race has to go on."""

    call: Call | None
    peers: Peers
    have_met: bool  # every host is known to be building this program now
    build_seconds: float  # that the original and the counted choice took


def run(found: Shortlist, counts: Counts, occasion: Occasion, on_speed: bool) -> tuple[Candidate, Race | None]:
    """Gives what is to run. Without `on_speed`, only other results overrule the counted choice."""
    bench, original, counted, peers = counts.bench, counts.bench.original, found.chosen, occasion.peers
    ventures = moves.ventures(counted, found.has_kernels) if on_speed else []
    if counted is original and not (ventures and bench.sources.as_written()):
        return original, None
    if skip := _obstacle(original, counted, occasion):
        return counted, skip
    try:
        track, finalist = _short_enough(bench, counted, occasion)
        judge = Challenge(replace(counts, bench=track), _agreed_trial(original, occasion), peers, on_speed)
        is_right = finalist is track.original or judge.gives_same_results(finalist)
    except Unproved as doubt:
        bench.notes.lose(counted.name, str(doubt))
        return original, Race(how=str(doubt))
    except Declined as declined:
        return counted, Race(how=str(declined))
    left = _SALVAGE_SECONDS - max(peers.gather(occasion.build_seconds))  # a slow compile leaves no time for more
    budget = Budget(seconds=left, fewest_builds=_FEWEST_SALVAGES * (left > 0) + len(ventures), peers=peers)
    path: list[Move | None] = []  # from the counted choice to the best so far. None goes back to the original

    def heats(standing: Standing) -> Iterator[Heat]:
        if finalist is not track.original:
            yield [finalist, track.original]
            for move in moves.salvages(finalist):
                if standing.best is not track.original or judge.fault:
                    break
                path[:] = [move]
                yield [move.applied(finalist.recipe, track), track.original]
        if standing.best is track.original:
            path[:] = [None]
        for move in ventures:
            if not judge.fault and (move.added or standing.best.log.has(*move.dropped)):
                yield [best := standing.best, move.applied(best.recipe, track)]
                path.extend([move] * (standing.best is not best))

    try:
        winner = search(track, heats, judge, budget) if is_right else track.original
    except Declined as declined:
        return original if path else counted, Race(how=str(declined))
    for name, reason in track.notes.lost:
        bench.notes.lose(name, reason)
    if judge.fault:
        bench.notes.fail(judge.fault, pins=judge.faulty_pins)
        return original, Race(how="its results differed")
    chosen = winner if track is bench else _at_full_length(bench, counted, path, peers)
    if not (seconds := judge.seconds_of(finalist if winner is track.original else winner)):
        return chosen, None
    if occasion.call is None:
        return chosen, Race(seconds, "on random inputs", _needed_bytes(original, counted))
    return chosen, Race(seconds, "" if track is bench else SHORTENED)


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
    source = bench.sources.of(counted.recipe or Recipe(bench.plans[0]))
    assert source is not None
    seconds = max(peers.gather((original.cost + costs.flop * estimates.flops(source.graph)) / costs.bytes_per_second))
    build_seconds = max(peers.gather(occasion.build_seconds))
    is_open_ended = original.traffic.guesses_trips
    if is_open_ended and build_seconds > RACE_SECONDS + 2 * seconds:
        raise Declined("it has a loop of unknown length, and a copy with fewer trips would take too long to compile")
    modules: list[ir.Module | None] = [None]
    if is_open_ended or (seconds > _LONG_SECONDS and 2 * seconds > build_seconds):
        share = _SHORTENED_SECONDS / max(seconds, 1e-9)
        peers.each(lambda: modules.append(trip_limits.limited(original.module, share, int(np.clip(share**0.5, 4, 64)))))
    if (module := modules[-1]) is None:
        if is_open_ended or seconds > _LONGEST_SECONDS:
            raise Declined("one run might take too long")
        return bench, counted
    track = Workbench(module, bench.compiler, bench.settings, bench.cache_bytes, bench.unknown)
    finalist = None
    with track.notes.guarding("shortening"):
        finalist = _like(counted, track.compile_original())
    if not all(peers.gather(finalist is not None)) or finalist is None:
        raise Declined("its loops are too long, and could not be cut short")
    return track, finalist


def _like(counted: Candidate, track: Workbench) -> Candidate | None:
    """With the same tactics, and no rewrite that only the shorter loops allow."""
    original = track.original
    if original.cost / original.target.costs.bytes_per_second > _LONGEST_SECONDS:
        return None
    if counted.recipe is None:
        return original
    recipe = replace(counted.recipe, is_binding=False).pinning(counted.log.chosen)
    others = set(rewriting.log.rewrites) - set(counted.log.rewrites) if (rewriting := track.rewrite(recipe)) else set()
    built = track.build(track.without(recipe, others))
    is_sound = isinstance(built, Candidate) and built.log.fired and not cost.why_unsafe(built, original, track.compiler)
    return built if is_sound and isinstance(built, Candidate) else None


def _at_full_length(bench: Workbench, counted: Candidate, path: list[Move | None], peers: Peers) -> Candidate:
    recipe = counted.recipe
    for move in path:
        recipe = move.applied(recipe, bench) if move else None
    if not path or recipe is None:
        return bench.original if path else counted
    built = bench.build(recipe)
    is_sound = isinstance(built, Candidate) and not cost.why_unsafe(built, bench.original, bench.compiler)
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
