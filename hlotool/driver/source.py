"""What the plans start from: the program's graph, partitioned first where that shows more."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from jaxlib.mlir import ir

from hlotool.driver import partitioning, triage
from hlotool.driver.cost import Candidate
from hlotool.driver.notes import Notes
from hlotool.driver.recipe import Recipe
from hlotool.errors import Declined
from hlotool.ir import Graph, query
from hlotool.ir.emit import emit
from hlotool.ir.inlining import MOST_EXPANDED, Inlining
from hlotool.ir.lift import lift
from hlotool.ir.meshes import meshes_of
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.kernels.eligibility import is_asked_for
from hlotool.rewrite.partition import partitioner_faults
from hlotool.rewrite.partition.fft_shardings import global_ffts
from hlotool.rewrite.passes import apply_before_partitioning, apply_on_whole_arrays
from hlotool.rewrite.stencils.blocks import least_size
from hlotool.rewrite.stencils.fuse_stencils import fuse_stencils
from hlotool.xla.compiling import irfft, logs
from hlotool.xla.compiling.compiler import Compiler

_SENT_SHARE = 8  # an array is worth respelling if one device sends this part of it


@dataclass(frozen=True)
class Source:
    module: ir.Module
    graph: Graph
    log: Log
    needs_symmetrizing: bool
    warnings: Sequence[str] | None = ()  # that XLA gave in partitioning it. None if those are the original's

    def emit(self, rewritten: Graph) -> ir.Module:
        module = emit(rewritten, self.module)
        if self.needs_symmetrizing:
            irfft.symmetrize(module)
        return module


class Sources:
    """Each is made when it is first asked for. On several devices, the original must have been compiled by then."""

    def __init__(
        self, original: Candidate, compiler: Compiler, plans: Sequence[Plan], notes: Notes, known: ir.Module | None
    ) -> None:
        """`known` is the original module partitioned, if the caller has that already."""
        self._original, self._compiler, self._plans, self._notes, self._known = original, compiler, plans, notes, known
        self._made: dict[Hashable, Source | None] = {}

    def of(self, recipe: Recipe) -> Source | None:
        """None if no rewrite could apply."""
        if not (self._plans and (written := self.as_written())):
            return None
        pins = recipe.whole_array_pins
        start = (self._localized(written, pins) if recipe.is_localized else None) or written

        def partition() -> Source:
            return partitioned(start, self._original, self._compiler, self._plans[-1], self._known)

        return self._once("partition first", None if start is written else pins, partition) or start

    def as_written(self) -> Source | None:
        is_asked = any(map(is_asked_for, self._plans))
        return self._once("reading the module", None, lambda: as_written(self._original, is_asked))

    def has_localized(self) -> bool:
        return bool((written := self.as_written()) and self._localized(written, frozenset()))

    def _localized(self, written: Source, pins: frozenset[tuple[str, str]]) -> Source | None:
        return self._once(
            "a rewrite of whole arrays", pins, lambda: localized(written, self._original, self._plans[-1], dict(pins))
        )

    def _once(self, stage: str, variant: Hashable, make: Callable[[], Source | None]) -> Source | None:
        if (key := (stage, variant)) not in self._made:
            made = None
            with self._original.module.context, self._notes.guarding(stage):
                made = make()
            self._made[key] = made
        return self._made[key]


def as_written(original: Candidate, is_asked: bool = False) -> Source | None:
    """None, without reading the module, if no rewrite could apply. Kernels that are asked for apply at any size."""
    if (inlining := Inlining(original.module)).explodes():
        raise Declined(f"its calls expand to more than {MOST_EXPANDED:,} ops")
    has_work = inlining.has_anchor("main") or (_may_partition(original) and partitioning.has_anchor(original.text))
    if not (is_asked or has_work or _sends_much(original) or triage.has_local_work(original.module, original.target)):
        return None
    module = irfft.without_symmetrizing(original.module)
    graph = lift(module)
    return Source(module, graph, Log(), module is not original.module) if graph else None


def localized(source: Source, original: Candidate, plan: Plan, pins: Mapping[str, str]) -> Source | None:
    """With manual computations in place of the ops that XLA partitions badly. None if it has no such op."""
    if not (_sends_much(original) and meshes_of(source.module) and (whole := lift(source.module, whole_arrays=True))):
        return None
    log = Log(pins, binding=False)
    rewritten = apply_on_whole_arrays(whole, plan, log, source.module)
    source.log.declined += log.declined
    if not log.fired:
        return None
    if reason := partitioner_faults.regrouping_fault(rewritten, source.module):
        raise Declined(reason)
    graph = lift(module := emit(rewritten, source.module))
    return Source(module, graph, log, source.needs_symmetrizing) if graph else None


def _sends_much(original: Candidate) -> bool:
    return _may_partition(original) and original.target.is_worth_respelling(_SENT_SHARE * original.traffic.wire)


def partitioned(
    source: Source, original: Candidate, compiler: Compiler, plan: Plan, known: ir.Module | None = None
) -> Source:
    """`known` is the original module partitioned, if the caller has that already."""
    if not (_may_partition(original) and _hides_work(source, original, plan)):
        return source
    log = source.log.fork({})
    distributed = apply_before_partitioning(source.graph, plan, log, source.module)
    whole = emit(distributed, source.module) if distributed is not source.graph else source.module
    if known is not None and whole is original.module:
        module, warnings = known, None
    else:
        with logs.held_back(compiler.target) as warnings:
            module = partitioning.partitioned(whole, compiler)
    graph = lift(module)
    return Source(module, graph, log, source.needs_symmetrizing, warnings) if graph else source


def _hides_work(source: Source, original: Candidate, plan: Plan) -> bool:
    if _wants_stencils(plan):
        least = least_size(plan.target, is_asked_for(plan)) * len(original.target.devices)
        if partitioning.hides_stencils(source.graph, least):
            return True
    if source.log.fired and not any(global_ffts(source.graph)):
        return False
    return partitioning.hides_work(source.graph, original.text) or _accumulates(source.graph, original)


def _wants_stencils(plan: Plan) -> bool:
    has_kernels = bool(plan.target.smallest_kernel_bytes) and fuse_stencils.name not in plan.unknown
    return has_kernels and fuse_stencils.is_available(plan) and fuse_stencils.is_selected(plan)


def _accumulates(graph: Graph, original: Candidate) -> bool:
    """Whether one loop adds to large arrays, and one sums large arrays over the devices."""
    summed = (x.wire or 0 for x in original.traffic.launches if x.opcode == "all-reduce" and x.repeats > 1)
    added = (
        result.type.bytes
        for loop in graph.walk()
        if loop.unpartitioned and loop.name == "stablehlo.while"
        for carry, result in zip(loop.regions[1].parameters, loop.regions[1].results, strict=False)
        if result.name == "stablehlo.add" and carry in result.operands
    )
    return all(original.target.is_worth_respelling(sum(sizes)) for sizes in (summed, added))


def _may_partition(original: Candidate) -> bool:
    replicas, partitions = query.device_counts(original.module)
    return replicas == 1 and partitions > 1
