"""Runs the original and the chosen program, and finds where their time goes by source line."""

from collections import defaultdict

import jax

from hlotool.building.outcome import runnable
from hlotool.driver.cost import Candidate
from hlotool.driver.outcome import Outcome
from hlotool.errors import Declined, HlotoolError, first_line
from hlotool.report.counting import CountedHlo
from hlotool.report.model import Profile, TimedLine
from hlotool.report.wording import caller_and_library
from hlotool.tune import timing
from hlotool.xla import profiler, targets
from hlotool.xla.calls import Call
from hlotool.xla.compiler import Compiler
from hlotool.xla.hlo.parser import Instruction
from hlotool.xla.peers import ALONE
from hlotool.xla.trial import Trial

_SECONDS = 1
_TRACED_CALLS = 3

_Times = dict[str, dict[str, float]]  # seconds in one call, by source and then by kind of op


def measure(outcome: Outcome, compiler: Compiler, call: Call | None = None) -> Profile:
    """On the call's arrays, of which it consumes none, or else on noise."""
    target = outcome.original.target
    if not targets.is_attached(target):
        raise HlotoolError(f"cannot profile for {target.description}: those devices only compile.")
    if target.spans_hosts:
        raise HlotoolError("cannot profile a program that spans hosts. Use jax.profiler.trace.")
    original = runnable(outcome.original, compiler)
    trial = timing.trial_of(original, call)
    if isinstance(trial, str):
        raise HlotoolError(f"cannot profile this program: {trial}.")
    rivals = [original, runnable(outcome.chosen, compiler)] if outcome.is_rewritten else [original]
    try:
        times = [_times(trial, rival) for rival in rivals]
        verdict = timing.race(trial, rivals, _SECONDS, ALONE)
    except (jax.errors.JaxRuntimeError, Declined) as error:
        raise HlotoolError(f"cannot profile this program: it failed to run: {first_line(error)}") from None
    before, after = verdict.costs[0], verdict.costs[-1]
    return Profile(before, after, lines_of(times[0], times[-1]), "arguments" if call else "random")


def _times(trial: Trial, candidate: Candidate) -> _Times:
    def run() -> None:
        for _ in range(_TRACED_CALLS):
            trial.run(candidate.executable)

    trial.run(candidate.executable)  # a first call also sets up
    program = CountedHlo(candidate.text, candidate.hlo, candidate.traffic)
    ops = {op.name: op for body in program.hlo.computations.values() for op in body.values()}
    generated = {launch.op.name for launch in program.traffic.launches if launch.op and launch.generated}
    times: _Times = defaultdict(lambda: defaultdict(float))
    for name, seconds in profiler.seconds_by_instruction(run, program.hlo).items():
        op = ops.get(name)
        kind = "generated FFT" if name in generated else _kind(op, program) if op else name
        times[_source(op, program) if op else ""][kind] += seconds / _TRACED_CALLS
    return times


def _kind(op: Instruction, program: CountedHlo) -> str:
    """A fusion goes by its last op."""
    return op.find(r'custom_call_target="([^"]*)') or [op.opcode, *program.opcodes_in(op)][-1]


def _source(op: Instruction, program: CountedHlo) -> str:
    """A fusion whose root XLA added has no source, but the ops inside may."""
    inside = (x for callee in op.callees("calls") for x in reversed(program.hlo.computations[callee].values()))
    return program.sources.of(op) or next(filter(None, map(program.sources.of, inside)), "")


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


def _renamed(times: _Times, names: dict[str, str]) -> _Times:
    renamed: _Times = defaultdict(lambda: defaultdict(float))
    for source, kinds in times.items():
        for kind, seconds in kinds.items():
            renamed[names.get(source, source)][kind] += seconds
    return renamed


def lines_of(before: _Times, after: _Times) -> list[TimedLine]:
    names = _merged_names({*before, *after})
    before, after = _renamed(before, names), _renamed(after, names)
    lines = []
    for source in dict.fromkeys([*before, *after]):
        old, new = before.get(source, {}), after.get(source, {})
        kinds = (sorted(side, key=side.__getitem__, reverse=True) for side in (old, new))
        lines.append(TimedLine(source, sum(old.values()), sum(new.values()), *kinds))
    return sorted(lines, key=lambda line: -max(line.before, line.after))
