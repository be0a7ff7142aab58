"""Plans a distributed FFT: the exchanges that make each transformed axis whole in turn, at the least traffic."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, permutations
from math import prod

from hlotool.layout.view import Shape

Spec = tuple[tuple[str, ...], ...]
"""For each axis of an array, the mesh axes that cut it, major first."""

_BEFORE_LAST_TRANSFORM = 1.5  # exchanges after it often cancel against those of the next FFT
_MOST_STATES = 20_000


@dataclass(frozen=True)
class Stage:
    """One placement of the array, and the axes transformed there. An exchange leads to the next."""

    spec: Spec
    padded: Shape  # the global length of each sharded axis, a multiple of its shards; 0 for a whole one
    transformed: tuple[int, ...] = ()


@dataclass(frozen=True)
class ShardedFft:
    before: Shape
    after: Shape
    axes: tuple[int, ...]
    source: Spec
    destination: Spec
    mesh: Mapping[str, int]
    real_input: bool = False  # then the last axis is transformed first
    real_output: bool = False  # then it is transformed last
    in_one_step: bool = False  # all axes are transformed together, which keeps the rounding

    def shards(self, names: tuple[str, ...]) -> int:
        return prod(self.mesh[name] for name in names)

    def length(self, axis: int, done: frozenset[int]) -> int:
        return (self.after if axis in done else self.before)[axis]


def plan_mirrored(problem: ShardedFft) -> list[Stage] | None:
    """The opposite transform's plan, backwards: its first exchanges undo that plan's last ones."""
    opposite = replace(
        problem,
        before=problem.after,
        after=problem.before,
        source=problem.destination,
        destination=problem.source,
        real_input=problem.real_output,
        real_output=problem.real_input,
    )
    stages = plan(opposite)
    return stages and stages[::-1]


def plan(problem: ShardedFft) -> list[Stage] | None:
    """None when no sequence of exchanges does it, as for an array with a single axis."""
    shards = map(problem.shards, problem.source)
    padded = tuple(_round_up(length, n) if n > 1 else 0 for length, n in zip(problem.before, shards, strict=True))
    sequence = count()
    queue = [(0.0, next(sequence), [_arrive(problem, Stage(problem.source, padded), frozenset())])]
    seen: set[tuple[Spec, Shape, frozenset[int]]] = set()
    while queue and len(seen) < _MOST_STATES:
        cost, _, stages = heapq.heappop(queue)
        here, done = stages[-1], frozenset(axis for stage in stages for axis in stage.transformed)
        if (here.spec, here.padded, done) in seen:
            continue
        seen.add((here.spec, here.padded, done))
        finished = len(done) == len(problem.axes)
        if finished and here.spec == problem.destination:
            return stages
        is_real = (problem.real_input and not done) or (problem.real_output and finished)
        weight = (0.5 if is_real else 1.0) * (1.0 if finished else _BEFORE_LAST_TRANSFORM)
        for there in _exchanges(problem, here, done):
            lengths = (max(here.padded[a], there.padded[a], problem.length(a, done)) for a in range(len(padded)))
            path = [*stages, _arrive(problem, there, done)]
            heapq.heappush(queue, (cost + weight * prod(lengths), next(sequence), path))
    return None


def _arrive(problem: ShardedFft, stage: Stage, done: frozenset[int]) -> Stage:
    """Transforms every axis that can be transformed here."""
    pending = [axis for axis in problem.axes if axis not in done]
    ready = [axis for axis in pending if not stage.spec[axis]]
    last = problem.axes[-1]
    if (problem.real_input and last in pending and last not in ready) or (problem.in_one_step and ready != pending):
        ready = []
    if problem.real_output and ready != pending:
        ready = [axis for axis in ready if axis != last]
    return replace(stage, transformed=tuple(ready))


def _exchanges(problem: ShardedFft, stage: Stage, done: frozenset[int]) -> Iterator[Stage]:
    """Each moves the minor mesh axes of one array axis to the minor end of another."""
    for gathered, split in permutations(range(len(stage.spec)), 2):
        for kept in range(len(stage.spec[gathered])):
            moved = stage.spec[gathered][kept:]
            shards = problem.shards(stage.spec[split] + moved)
            if stage.padded[split] % shards:
                continue
            spec, padded = list(stage.spec), list(stage.padded)
            spec[gathered] = spec[gathered][:kept]
            padded[gathered] = padded[gathered] if kept else 0
            padded[split] = padded[split] or _round_up(problem.length(split, done), shards)
            for arrangement in permutations(moved):
                spec[split] = stage.spec[split] + arrangement
                yield Stage(tuple(spec), tuple(padded))


def _round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple
