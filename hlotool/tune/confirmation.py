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
    first, *others = peers.gather(counted.log.chosen)
    if counted is original or any(other != first for other in others):
        return bench.outcome(counted)
    trial = judges.trial_of(original, call) if _may_run(original, counted, call) else None
    if not all(peers.gather(isinstance(trial, Trial))) or not isinstance(trial, Trial):
        return bench.outcome(counted)

    timing = Timing(trial, original, peers, _BUDGET, _FEWEST_ROUNDS)
    while (verdict := _race(timing, counted)) and verdict.winner:
        bench.lose(counted, f"it was timed at {verdict.costs[0] / verdict.costs[1]:.2f} times the original")
        if not counted.log.has(fuse_ffts.name) or (plain := bench.choose_without_kernels()) is original:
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
    return is_alone and is_short and all(memory.is_free(device, needed) for device in target.local_devices)


def _race(timing: Timing, counted: Candidate) -> Verdict | None:
    try:
        return timing.race([counted, timing.reference])
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) or timing.peers.are_several:  # the others wait in a collective
            raise
        return None
