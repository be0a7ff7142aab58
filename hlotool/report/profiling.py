"""Runs the original and the chosen program, and finds where their time goes by source line."""

import re
from collections import defaultdict
from collections.abc import Collection

import jax

from hlotool.building.outcome import runnable
from hlotool.driver.cost import Candidate
from hlotool.driver.outcome import Outcome
from hlotool.driver.verification import repeating
from hlotool.errors import Declined, HlotoolError, first_line
from hlotool.ir import query
from hlotool.report import work
from hlotool.report.model import ESTIMATED, TIMED, Profile, TimedLine, Times
from hlotool.report.places import Places
from hlotool.report.wording import caller_and_library
from hlotool.tune import timing
from hlotool.xla.compiling.compiler import Compiler
from hlotool.xla.devices import targets
from hlotool.xla.devices.peers import ALONE
from hlotool.xla.execution import profiler
from hlotool.xla.execution.trial import Trial
from hlotool.xla.hlo import traffic
from hlotool.xla.hlo.parser import Instruction
from hlotool.xla.intercepting.calls import Call

_SECONDS = 1
_TRACED_CALLS = 3


def measure(outcome: Outcome, compiler: Compiler, call: Call | None = None) -> Profile:
    """On the call's arrays, of which it consumes none, or else on noise."""
    target = outcome.original.target
    if not targets.is_attached(target):
        raise HlotoolError(f"cannot profile for {target.description}: those devices only compile.")
    if target.spans_hosts:
        raise HlotoolError("cannot profile a program that spans hosts. Use jax.profiler.trace.")
    _check_effects(outcome.original, call)
    original = runnable(outcome.original, compiler)
    trial = timing.trial_of(original, call, trusts_callbacks=True)
    if isinstance(trial, str):
        raise HlotoolError(f"cannot profile this program: {trial}.")
    rivals = [original, runnable(outcome.chosen, compiler)] if outcome.is_rewritten else [original]
    try:
        times, estimated = zip(*(_times(trial, rival) for rival in rivals), strict=True)
        verdict = timing.race(trial, rivals, _SECONDS, ALONE)
    except (jax.errors.JaxRuntimeError, ValueError, Declined) as error:
        raise HlotoolError(f"cannot profile this program: it failed to run: {_cause(error)}") from None
    before, after = verdict.costs[0], verdict.costs[-1]
    lines = lines_of(times[0], times[-1], estimated[0] | estimated[-1])
    return Profile(
        before, after, lines, "arguments" if call else "random", by_kind={x: dict(y) for x, y in times[-1].items()}
    )


def _check_effects(original: Candidate, call: Call | None) -> None:
    """Pure callbacks, such as Equinox's error checks, may be repeated. On noise those checks would fail."""
    if op := repeating.side_effect(original, trusts_callbacks=call is not None):
        source = query.source_line(op.location)
        target = query.call_target(op) or query.name_of(op)
        what = "a print or a callback" if "callback" in target else target
        raise HlotoolError(
            f"cannot profile this program: running it again would repeat its side effects, {what}"
            f"{f' at {source}' if source else ''}. Leave that out while you profile, or use jax.profiler.trace."
        )


def _cause(error: Exception) -> str:
    """What a callback raised, such as a failed check, comes after its traceback."""
    raised = re.search(r"(?m)^  File .*\n(\S.*)", str(error))
    return raised[1] if raised else first_line(error)


def _times(trial: Trial, candidate: Candidate) -> tuple[Times, set[str]]:
    """Also gives the sources whose time is partly estimated."""

    def run() -> None:
        for _ in range(_TRACED_CALLS):
            trial.run(candidate.executable)

    trial.run(candidate.executable)  # a first call also sets up
    places, seen = Places(candidate), profiler.seconds_by_instruction(run, candidate.hlo)
    times: Times = defaultdict(lambda: defaultdict(float))
    estimated = set()
    for name, seconds in seen.items():
        if (holder := places.holders.get(name)) is None:
            times[""][name] += seconds / _TRACED_CALLS
            continue
        shares = _shares_inside(holder[name], places, seen)
        for op, share in shares or [(holder[name], 1)]:
            source = places.source(op) or places.source(holder[name])
            times[source][places.kind(op)] += share * seconds / _TRACED_CALLS
            estimated |= {source} if shares else set()
    return times, estimated


def _shares_inside(op: Instruction, places: Places, seen: Collection[str]) -> list[tuple[Instruction, float]]:
    """XLA compiles a loop over small arrays into one kernel, which no profiler can look into. So its ops are counted.

    Timing them apart would not help: each would then take far longer to launch than to run.
    """
    hlo = places.program.hlo
    if not (bodies := traffic.bodies_run_by(op)) or any(x in seen for body in bodies for x in hlo.computations[body]):
        return []
    inside = [(inner, flops) for inner, flops in work.arithmetic(op, hlo, places.holders[op.name]) if flops]
    total = sum(flops for _, flops in inside)
    return [(inner, flops / total) for inner, flops in inside]


def _merged_names(sources: set[str]) -> dict[str, str]:
    """An op may lose its caller in one program. All uses of that library line then share a row."""
    uses = defaultdict(list)
    for source in sources:
        if library := caller_and_library(source)[1]:
            uses[library].append(source)
    names: dict[str, str] = {}
    for library, called in uses.items():
        if bare := [x for x in sources if x.removesuffix(library).endswith(("-packages/", "-packages\\"))]:
            names |= dict.fromkeys([*bare, *called], called[0] if len(called) == 1 else bare[0])
    return names


def _renamed(times: Times, names: dict[str, str]) -> Times:
    renamed: Times = defaultdict(lambda: defaultdict(float))
    for source, kinds in times.items():
        for kind, seconds in kinds.items():
            renamed[names.get(source, source)][kind] += seconds
    return renamed


def lines_of(before: Times, after: Times, estimated: Collection[str] = ()) -> list[TimedLine]:
    names = _merged_names({*before, *after})
    before, after = _renamed(before, names), _renamed(after, names)
    lines, estimated = [], {names.get(source, source) for source in estimated}
    for source in dict.fromkeys([*before, *after]):
        old, new = before.get(source, {}), after.get(source, {})
        old_ops, new_ops = (sorted(side, key=side.__getitem__, reverse=True) for side in (old, new))
        basis = ESTIMATED if source in estimated else TIMED
        lines.append(TimedLine(source, sum(old.values()), sum(new.values()), old_ops, new_ops, basis))
    return sorted(lines, key=lambda line: -max(line.before, line.after))
