"""Times the plan that the counts chose against the original, once, on devices whose costs are only estimates."""

import threading

import jax

from hlotool.driver.cost import Candidate, Ranking
from hlotool.driver.pipeline import REWRITE, Outcome, Workbench
from hlotool.driver.verification import memory
from hlotool.ir import query
from hlotool.rewrite.common.log import Site
from hlotool.rewrite.kernels.fuse_ffts import fuse_ffts
from hlotool.settings import LEAVE, PROGRAM
from hlotool.tune import judges
from hlotool.tune.judges import Timing, Verdict
from hlotool.xla.calls import Call
from hlotool.xla.peers import Peers
from hlotool.xla.trial import Trial

_LARGEST_COST = 1 << 41  # about a second
_BUDGET, _FEWEST_ROUNDS = 20, 3


def confirm(bench: Workbench, peers: Peers, call: Call | None) -> Outcome:
    """The plan stands unless the original beats it clearly. One with kernels then gives way to the best without."""
    original, counted = bench.original, bench.choose()
    if not _is_common(counted, peers) or counted is original:
        return bench.outcome(counted)
    trial = judges.trial_of(original, call) if _may_run(original, counted, call) else None
    if not all(peers.gather(isinstance(trial, Trial))) or not isinstance(trial, Trial):
        return bench.outcome(counted)

    timing = Timing(trial, original, peers, _BUDGET, _FEWEST_ROUNDS)
    while (verdict := _race(timing, counted)) and verdict.winner:
        bench.lose(counted, f"it was timed at {verdict.costs[0] / verdict.costs[1]:.2f} times the original")
        plain = bench.choose_without_kernels() if counted.log.has(fuse_ffts.name) else original
        if not _is_common(plain, peers) or plain is original:
            break
        counted = plain
    if verdict is None:
        return bench.outcome(counted)
    costs = dict(zip((REWRITE, LEAVE), verdict.costs, strict=True))

    def ranked(site: Site) -> Ranking:
        return Ranking(site, costs if site.key == PROGRAM else {}, timed=True)

    return bench.outcome(original if verdict.winner else counted, ranked, runner_up=counted)


def _may_run(original: Candidate, counted: Candidate, call: Call | None) -> bool:
    target, traffics = original.target, (original.traffic, counted.traffic)
    needed = max(x.arguments + x.outputs + x.scratch + x.fft_scratch for x in traffics)
    if call and not query.donated_arguments(query.entry_function(original.module)):
        needed -= original.traffic.arguments
    # Devices deadlock if threads start their collectives in different orders.
    is_alone = len(target.devices) == 1 or threading.current_thread() is threading.main_thread()
    is_short = original.cost <= _LARGEST_COST and not original.traffic.guesses_trips
    # One device that runs out of memory raises an error. Among several, the others would wait for it.
    fits = all(memory.is_free(device, needed, len(target.devices) == 1) for device in target.local_devices)
    return is_alone and is_short and fits


def _is_common(candidate: Candidate, peers: Peers) -> bool:
    """Whether every host has come to it."""
    return all(other == candidate.log.chosen for other in peers.gather(candidate.log.chosen))


def _race(timing: Timing, counted: Candidate) -> Verdict | None:
    """None if some host has too little memory for either. That may be the original, with cuFFT's work area."""
    rivals, fault = [counted, timing.reference], None
    try:
        for rival in rivals:
            timing.trial.seconds(rival.executable)
    except jax.errors.JaxRuntimeError as error:
        fault = error
    have_run = all(timing.peers.gather(fault is None))
    if fault and not memory.ran_out(fault):
        raise fault
    return timing.race(rivals) if have_run else None
