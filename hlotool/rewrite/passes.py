"""The ordered registry of passes. The pipeline, `--only`, `--help` and the manual's table all come from it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from jaxlib.mlir import ir

from hlotool.errors import HlotoolError
from hlotool.ir.graph import Graph, in_every_block
from hlotool.ir.table import ANCHORS
from hlotool.rewrite.collectives import (
    compose_exchanges,
    flat_payloads,
    keep_padding,
    merge_exchanges,
    move_exchanges,
    overlap,
    schedule,
    shared_packs,
    split_axes,
)
from hlotool.rewrite.common import overflow, scaling
from hlotool.rewrite.common.context import Context, Plan
from hlotool.rewrite.common.log import Log, slug
from hlotool.rewrite.common.pass_type import Pass, helper
from hlotool.rewrite.common.views import collapse_views
from hlotool.rewrite.fft import (
    cancel_ffts,
    cancel_shifts,
    fold_into_copies,
    linearity,
    merge_ffts,
    real_edges,
    real_ffts,
    shared_stages,
    unscale,
)
from hlotool.rewrite.loops import hoist, unroll
from hlotool.rewrite.memory import axis_order, blocked_unpack, fuse_shifts, fuse_sum, in_place, prune, tiling
from hlotool.rewrite.partition import distribute_fft
from hlotool.settings import Settings
from hlotool.target import Target

_MOST_ROUNDS = 100
_COLLAPSE = helper(
    "collapse views", "Joins chains of reshapes and transposes", lambda graph, _: collapse_views(graph), whole=True
)


@dataclass(frozen=True)
class _AroundAnchors:
    """Steps for programs with an FFT or an exchange. Its helpers run only if one of its rewrites may."""

    steps: tuple["Pass | _Fixpoint", ...]

    def apply(self, graph: Graph, context: Context) -> Graph:
        is_wanted = any(step.is_selected(context.plan) for step in _flattened(self.steps))
        return _run(self.steps, graph, context) if is_wanted and graph.has(*ANCHORS) else graph


@dataclass(frozen=True)
class _Fixpoint:
    """Repeats rewrites on each block until none applies, since one often uncovers the next."""

    each_round: Pass
    rewrites: tuple[Pass, ...]

    @property
    def steps(self) -> tuple[Pass, ...]:
        return (self.each_round, *self.rewrites)

    def apply(self, graph: Graph, context: Context) -> Graph:
        return in_every_block(graph, lambda block: self._in_block(block, context))

    def _in_block(self, graph: Graph, context: Context) -> Graph:
        for _ in range(_MOST_ROUNDS):
            if not any(node.kind in ANCHORS for node in graph.nodes):
                break
            before = self.each_round.apply(graph, context, in_regions=False)
            # After any change the earlier rewrites go first again: what they remove, later ones need not share.
            results = (rewrite.apply(before, context, in_regions=False) for rewrite in self.rewrites)
            if (changed := next((result for result in results if result is not before), None)) is None:
                return before
            graph = _COLLAPSE.apply(changed, context)
        return graph


_Step = Pass | _AroundAnchors | _Fixpoint

BEFORE_PARTITIONING: tuple[_Step, ...] = (distribute_fft.PASS,)

PER_DEVICE: tuple[_Step, ...] = (
    overflow.NOTE_FOLDS,
    schedule.PASS,
    _COLLAPSE,
    unroll.PASS,
    _AroundAnchors(
        (
            scaling.JOIN,
            merge_ffts.MERGE,  # gives the axes of all transforms one sequence, however they were written
            merge_ffts.SEPARATE,
            scaling.DROP_ZEROS,
            _Fixpoint(
                split_axes.PASS,
                (
                    real_ffts.BETWEEN_EXCHANGES,
                    move_exchanges.PASS,
                    keep_padding.PASS,
                    cancel_shifts.PASS,
                    cancel_ffts.PASS,
                    linearity.PASS,
                    real_ffts.PASS,
                    prune.PASS,
                    shared_stages.PASS,
                    compose_exchanges.PASS,
                ),
            ),
            merge_ffts.REJOIN,
            merge_ffts.MERGE_UNCOVERED,
            fold_into_copies.PASS,
        )
    ),
    hoist.PASS,
    _COLLAPSE,
    merge_exchanges.PASS,
    overlap.PASS,
    tiling.PASS,
    axis_order.PASS,
    in_place.PASS,
    blocked_unpack.PASS,
    fuse_shifts.PASS,
    unscale.PASS,
    fuse_sum.PASS,
    real_edges.PASS,
    flat_payloads.PASS,
    overflow.GUARD,
    shared_packs.PASS,
)


def registered() -> list[Pass]:
    """Each pass once, in the order in which they first run."""
    found: dict[str, Pass] = {}
    for step in _flattened((*BEFORE_PARTITIONING, *PER_DEVICE)):
        found.setdefault(step.name, step)
    return list(found.values())


def purposes() -> dict[str, str]:
    """By each name that a report can show."""
    return {name: text for step in registered() if not step.is_helper for name, text in step.purposes.items()}


def named(spelling: str) -> Pass:
    """Case does not matter, and dashes may stand for spaces, as in a tactic file's keys."""
    for step in registered():
        if not step.is_helper and slug(spelling.strip()) in map(slug, step.purposes):
            return step
    raise HlotoolError(f"there is no rewrite named {spelling!r}. Choose from: {', '.join(map(slug, purposes()))}")


def plans_for(target: Target, settings: Settings) -> list[Plan]:
    """Simplest first. All have the same sites."""
    idle = frozenset(() if settings.overlap else [overlap.PASS.name])
    plan = Plan(target, settings.exact, idle, settings.only)
    return [replace(plan, idle=idle | {tiling.PASS.name, unscale.PASS.name}), plan] if target.is_known else []


def apply_before_partitioning(graph: Graph, plan: Plan, log: Log, module: ir.Module) -> Graph:
    return _run(BEFORE_PARTITIONING, graph, Context(plan, log, graph, module))


def apply_plan(graph: Graph, plan: Plan, log: Log) -> Graph:
    return _run(PER_DEVICE, graph, Context(plan, log, graph))


def _run(steps: Iterable[_Step], graph: Graph, context: Context) -> Graph:
    for step in steps:
        graph = step.apply(graph, context)
    return graph


def _flattened(steps: Iterable[_Step]) -> Iterator[Pass]:
    for step in steps:
        yield from [step] if isinstance(step, Pass) else _flattened(step.steps)
