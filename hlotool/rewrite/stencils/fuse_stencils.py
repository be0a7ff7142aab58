"""Generates stencil kernels in every block, and gives the loops around them several steps a pass and no copies."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from hlotool.ir import Builder, Graph, Kind, New, Node, effects, in_every_block, parameter, rebuild
from hlotool.kernels.cpu.host import host
from hlotool.kernels.stencils.cpu_schedule import schedule
from hlotool.kernels.stencils.halos import loops_of, redundancy
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.common.context import STENCIL_KERNELS
from hlotool.rewrite.common.log import ON, slug
from hlotool.rewrite.loops.trips import count_of, given_to, inlined, is_users_loop
from hlotool.rewrite.stencils.blocks import fused
from hlotool.rewrite.stencils.buffers import in_place, stencils_in, would_copy
from hlotool.settings import LEAVE

_STEPS = (2, 3, 4, 5, 8)  # in one pass
_MOST_WEIGHT = 300  # of all steps of a pass by default. Heavier ones are bound by their arithmetic
_MOST_OFFERED_WEIGHT = 1200
_USUAL_STEPS = (4, 5, 3)  # the best first. Two do not pay for their stages
_MOST_REDUNDANCY = 1.12  # of the work in halos that tiles repeat, by default
_MOST_PASSES = 4
_IN_PLACE = "in-place"
_CACHED_BYTES = 8 << 20  # that a step may move and find in the caches


@rewrite(STENCIL_KERNELS, whole=True, suits="smallest_stencil_bytes")
def fuse_stencils(graph: Graph, context: Context) -> Graph:
    """Generates one kernel for each step of a grid solver, or for several, and for direct convolutions."""
    return _fused(graph, context, lambda block: not block.has(Kind.FFT))


def _fuse_beside_ffts(graph: Graph, context: Context) -> Graph:
    """Blocks with FFTs wait until those have taken their own neighbours."""

    def has_ffts(block: Graph) -> bool:
        return any(x.kind is Kind.FFT or (x.kind is Kind.KERNEL and x.call.kernel.transforms) for x in block.walk())

    return _fused(graph, context, has_ffts)


fuse_stencils_beside_ffts = replace(fuse_stencils, rewrite=_fuse_beside_ffts)


def _fused(graph: Graph, context: Context, is_due: Callable[[Graph], bool]) -> Graph:
    is_on = context.log.pins.get(slug(STENCIL_KERNELS), LEAVE if context.is_idle else ON) == ON
    result = _Fuser(context, is_due).block(graph, {}) if is_on and context.target.smallest_kernel_bytes else graph
    return graph if result is graph else in_every_block(result, in_place)


class _Fuser:
    def __init__(self, context: Context, is_due: Callable[[Graph], bool]) -> None:
        self._context, self._is_due = context, is_due

    def block(self, graph: Graph, bound: Mapping[Node, Node]) -> Graph:
        carries: dict[Node, list[Node]] = {}

        def visit(build: Builder, node: Node, new: New) -> Node | None:
            if node.kind is Kind.RESULT and node.operands[0] in carries:
                return carries[node.operands[0]][node.index]
            if not node.regions:
                return None
            bounds = [{**bound, **_bound_in(region, node, bound)} for region in node.regions]
            regions = tuple(map(self.block, node.regions, bounds))
            if regions == node.regions:
                return None
            operands = list(map(new, node.operands))
            if is_users_loop(node) and (found := self._unrolled(build, node, operands, regions[1], bounds[1])):
                carries[node] = found
                return found[0]  # a placeholder: only RESULT nodes read a loop
            return build.add(replace(node, operands=tuple(operands), regions=regions))

        graph = rebuild(graph, visit)
        return fused(graph, bound, self._context) if self._is_due(graph) else graph

    def _unrolled(
        self, build: Builder, loop: Node, operands: list[Node], step: Graph, bound: Mapping[Node, Node]
    ) -> list[Node] | None:
        """`step` is its body with kernels. A kernel cannot write the carry that it reads, so they take turns."""
        if not would_copy(step) or not effects.lets_pure_ops_pass(loop):
            return None
        if (count := count_of(loop)) is None:
            self._context.decline("the number of trips is not a constant, so XLA copies the fields in each", loop)
            return None
        steps, one_pass = self._pass_of(loop, count.trips, step, bound)
        passes = next((n for n in range(1, _MOST_PASSES + 1) if not would_copy(_repeated(one_pass, n))), 1)
        # What is left over runs first, which also spares XLA a copy of the loop's first values.
        peeled = count.trips % (steps * passes) or min(steps * passes, count.trips)
        peeled = count.trips if count.trips - peeled < 2 * steps * passes else peeled
        carried = len(step.results)
        for body in [step] * (peeled % steps) + [one_pass] * (peeled // steps):
            operands[:carried] = inlined(build, body, operands)
        if peeled == count.trips:
            return operands[:carried]
        made = build.add(
            replace(loop, operands=tuple(operands), regions=(loop.regions[0], _repeated(one_pass, passes)))
        )
        return [build.result(made, index) for index in range(carried)]

    def _pass_of(self, loop: Node, trips: int, step: Graph, bound: Mapping[Node, Node]) -> tuple[int, Graph]:
        """As many steps as are chosen, in one kernel."""
        context, (kernel, *others), body = self._context, stencils_in(step).values(), loop.regions[1]
        if others or not effects.is_pure(loop) or body.has(Kind.WHILE, Kind.KERNEL):
            return 1, step
        weight, quiet = sum(each.weight for each in loops_of(kernel)), replace(context, log=context.log.draft())
        offered = {f"steps-{n}": n for n in _STEPS if n <= trips and n * weight <= _MOST_OFFERED_WEIGHT}

        @cache
        def pass_of(steps: int) -> Graph | None:
            longer = _repeated(body, steps)
            inner = {
                new: bound[old] for new, old in zip(longer.parameters, body.parameters, strict=True) if old in bound
            }
            return trial if len(stencils_in(trial := fused(longer, {**bound, **inner}, quiet))) == 1 else None

        # Fields that are updated in turn need no second buffer, which XLA does not take either.
        split = fused(body, bound, quiet, is_split=True) if len(loops_of(kernel)) > 1 else step
        if len(stencils_in(split)) > 1 and not would_copy(split):
            offered[default := _IN_PLACE] = 1
        else:
            is_streamed = context.target.has_cache and sum(size for _, size in kernel.touches()) > _CACHED_BYTES
            usual = [n for n in _USUAL_STEPS if is_streamed and n <= trips and n * weight <= _MOST_WEIGHT]
            usual.sort(key=lambda n: trips % n != 0)  # steps that are left over need a kernel of their own
            default = next((f"steps-{n}" for n in usual if _repeats_little(pass_of(n))), LEAVE)
        what, free = f"loop of {trips} steps on a grid of {list(kernel.batch)}", replace(context.plan, idle=frozenset())
        site = replace(context, plan=free, tactics=["steps-N", _IN_PLACE])
        if (tactic := site.choose(what, loop, list(offered), default) if offered else LEAVE) == _IN_PLACE:
            context.fire(f"{len(stencils_in(split))} kernels update the fields in place", loop)
            return 1, split
        for steps in dict.fromkeys([offered[tactic], 2] if tactic != LEAVE else []):
            if trial := pass_of(steps):
                context.fire(f"{steps} steps in one pass", loop)
                return steps, trial
        return 1, step


def _bound_in(region: Graph, op: Node, bound: Mapping[Node, Node]) -> dict[Node, Node]:
    """A device's block of a sharded array is not that array."""
    return {x: bound.get(y, y) for x, y in given_to(op, region).items() if x.type == y.type}


def _repeats_little(one_pass: Graph | None) -> bool:
    return one_pass is not None and all(
        redundancy(kernel, schedule(kernel, host()).tile[:-1]) <= _MOST_REDUNDANCY
        for kernel in stencils_in(one_pass).values()
    )


def _repeated(body: Graph, times: int) -> Graph:
    build, parameters = Builder(), [parameter(old.type, old.overwritable) for old in body.parameters]
    carries = parameters[: len(body.results)]
    for _ in range(times):
        carries = inlined(build, body, [*carries, *parameters[len(body.results) :]])
    return build.finish(parameters, carries, body)
