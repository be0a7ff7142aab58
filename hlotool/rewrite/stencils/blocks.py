"""Replaces the stencils and the direct convolutions of one block by kernels."""

from collections.abc import Iterator, Mapping

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild, walks
from hlotool.kernels.backends import backend_of
from hlotool.rewrite.common import Context, is_op
from hlotool.rewrite.common.finite import with_folds_of_xla
from hlotool.rewrite.indexing.folding import folded
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.kernels.calling import call
from hlotool.rewrite.kernels.eligibility import is_asked_for
from hlotool.rewrite.stencils.buffers import stencils_in
from hlotool.rewrite.stencils.convolutions import Convolution
from hlotool.rewrite.stencils.expansions import Expander
from hlotool.rewrite.stencils.lowering import Lowered, lowered
from hlotool.rewrite.stencils.places import Unfit
from hlotool.rewrite.stencils.regions import Region, Regions
from hlotool.target import Target

_STORED_SHIFTS = (Kind.ROLL, Kind.PAD, Kind.CONCATENATE, Kind.WRITE_WINDOW)
_FEWEST_POINTS = 64  # of a grid, if kernels are asked for
_FEWEST_FLOPS = 1 << 20  # of a convolution


def least_size(target: Target, is_asked: bool) -> int:
    """Of an array, in elements."""
    return _FEWEST_POINTS if is_asked else (target.smallest_stencil_bytes or 0) // 4


def may_have_stencils(graph: Graph, target: Target, is_asked: bool) -> bool:
    shifting = [
        x
        for x in graph.walk()
        if _shifts(x) and max(x.type.size, x.operands[0].type.size) >= least_size(target, is_asked)
    ]
    return len(shifting) > 1 or any(_convolution(node, target, is_asked) for node in graph.walk())


def _shifts(node: Node) -> bool:
    return node.kind in (*_STORED_SHIFTS, Kind.SLICE) or Indexed.of(node) is not None


def _convolution(node: Node, target: Target, is_asked: bool) -> Convolution | None:
    found = Convolution.of(node)
    return (
        found
        if found and (is_asked or found.flops >= _FEWEST_FLOPS) and (found.is_small or target.convolves_slowly)
        else None
    )


def fused(block: Graph, bound: Mapping[Node, Node], context: Context, is_split: bool = False) -> Graph:
    """`bound` has the values of its parameters, where they come from outside.

    If it `is_split`, no kernel reads a result of the block that it computes itself.
    """
    target, is_asked, backend = context.target, is_asked_for(context.plan), backend_of(context.target)
    least = least_size(target, is_asked)
    has_glue = target.fuses_beside_kernels and _has_glue(block)
    if not (has_glue or may_have_stencils(block, target, is_asked)):
        return block
    graph, expander = with_folds_of_xla(folded(block), context), Expander(bound, backend.functions)
    regions, kernels = (
        Regions(graph, expander, least, graph.results if is_split else ()),
        list[tuple[Region, Lowered]](),
    )
    for region in _merged(regions, (x for x in regions if _may_gain(x, regions, has_glue))):
        try:
            found = lowered(region, regions, expander, regions.writes_of(region))
            stored = sum(node.kind in _STORED_SHIFTS for node in region.members)
            if found.reads_neighbours or stored > 1 or (has_glue and _is_slow_in_xla(region)):
                if not backend.can_schedule(found.stencil):
                    raise Unfit("its rows are too short, its stages too large for the cache, or its code too long")
                context.fire(f"one kernel for the ops on a grid of {list(found.stencil.batch)}", region.outputs[0])
                kernels.append((region, found))
        except Unfit as reason:
            context.decline(str(reason), region.outputs[0])
    result = _with_convolutions(_called(regions.in_order(), kernels, target), context)
    return result if kernels or len(stencils_in(result)) > len(stencils_in(graph)) else block


def _has_glue(block: Graph) -> bool:
    """Around an exchange, XLA cancels the concatenations against its own slices."""
    return not block.has(Kind.EXCHANGE) and any(x.kind is Kind.KERNEL and x.call.kernel.transforms for x in block.nodes)


def _may_gain(region: Region, regions: Regions, has_glue: bool) -> bool:
    inside = {*region.members}
    ops = {x for node in inside for x in walks.reachable(node, lambda x: regions.inlined.intersection(x.operands))}
    return sum(map(_shifts, ops)) > 1 or any(map(Convolution.of, inside)) or (has_glue and _is_slow_in_xla(region))


def _is_slow_in_xla(region: Region) -> bool:
    """Its loops over complex numbers and its concatenations use no vectors."""
    return any(
        node.kind is Kind.CONCATENATE
        or (node.operands[0].type.is_complex and is_op(node, "multiply", "divide", "real", "imag"))
        for node in region.members
    )


def _merged(regions: Regions, found: Iterator[Region]) -> list[Region]:
    """Those that read the same array."""
    merged: list[Region] = []

    def inputs(region: Region) -> set[Node]:
        operands = (operand for node in region.members for operand in node.operands)
        reached = (x for each in operands for x in walks.reachable(each, lambda x: x.operands * (x in regions.inlined)))
        return {x for x in reached if x not in regions.inlined and regions.grid_axes(x)}

    for region in found:
        own = inputs(region)
        alike = [other for other in merged if regions.can_merge(region, other) and not own.isdisjoint(inputs(other))]
        members = {node for each in (region, *alike) for node in each.members}
        merged = [*(other for other in merged if other not in alike), regions.region(members)]
    return merged


def _called(graph: Graph, kernels: list[tuple[Region, Lowered]], target: Target) -> Graph:
    by_output = {node: found for region, found in kernels for node in region.outputs}
    given: dict[Node, Node] = {}

    def replaced(build: Builder, node: Node, new: New) -> Node | None:
        if (found := by_output.pop(node, None)) and found.results[0] not in given:
            results = call(
                build, found.stencil, target, list(map(new, found.operands)), [x.type for x in found.results]
            )
            given.update(zip(found.results, results, strict=True))
        return given.get(node)

    return rebuild(graph, replaced)


def _with_convolutions(graph: Graph, context: Context) -> Graph:
    def convolve(build: Builder, node: Node, new: New) -> Node | None:
        found = _convolution(node, context.target, is_asked_for(context.plan))
        if not (found and backend_of(context.target).can_schedule(kernel := found.kernel()) and found.hops[-1] == 1):
            return None
        context.fire(f"one kernel for a convolution with a window of {list(found.window)}", node)
        return call(build, kernel, context.target, [found.padded(build, new), new(node.operands[1])], [node.type])[0]

    return rebuild(graph, convolve)
