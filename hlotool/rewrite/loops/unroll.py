"""Unrolls loops of pointwise ops, so that XLA makes one kernel of several trips."""

from dataclasses import replace

from hlotool.ir import Builder, Fusion, Graph, Kind, New, Node, effects, names, parameter, rebuild, table
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.loops.trips import Count, count_of, inlined, is_users_loop
from hlotool.settings import LEAVE

_BUDGET = 256  # ops in one unrolled body
_MOST_TRIPS = 32  # in one body. XLA cuts longer chains into several kernels


def could_unroll(loop: Node) -> bool:
    """For a loop that the partitioner has yet to split, whose ops are known only by name."""
    body = loop.regions[1].nodes if loop.name == "stablehlo.while" else ()
    return bool(body) and all(
        _fuses(node) or node.name in names.GENERATORS or table.kind_of(node.name) is Kind.POINTWISE for node in body
    )


@rewrite("unroll", ["by-N"], needs=[Kind.WHILE])
def unroll_loops(graph: Graph, context: Context) -> Graph:
    """Fuses several trips of a pointwise loop into one kernel."""
    results: dict[Node, list[Node]] = {}

    def unroll(build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is Kind.RESULT and node.operands[0] in results:
            return results[node.operands[0]][node.index]
        if not is_users_loop(node) or not _is_pointwise(node, context.target.smallest_loop_bytes):
            return None
        if (count := count_of(node)) is None:
            context.decline("the number of trips is not a constant", node)
            return None
        body = node.regions[1]
        most = min(_MOST_TRIPS, _BUDGET // sum(op.kind is Kind.POINTWISE for op in body.nodes))
        if most < 2 or count.trips < 2:
            return None
        factors = _factors(count.trips, most)
        what = f"loop of {count.trips} trips and {len(body.nodes)} ops"
        if (tactic := context.choose(what, node, list(factors), list(factors)[-1])) == LEAVE:
            return None
        factor = factors[tactic]
        values = [new(operand) for operand in node.operands]
        carries, captured, done = values[: len(body.results)], values[len(body.results) :], 0
        if count.trips >= 2 * factor:  # XLA would dissolve a loop of one trip
            done = count.trips // factor * factor
            loop = build.add(_with_longer_trips(node, values, count, factor))
            carries = [build.result(loop, index) for index in range(len(carries))]
        context.fire(f"{count.trips} trips, {factor} at a time" if done else f"all {count.trips} trips", node)
        for trip in range(done, count.trips):
            carries[count.carry] = build.scalar(count.start + trip * count.step, carries[count.carry].type.element)
            carries = inlined(build, body, [*carries, *captured])
        results[node] = carries
        return carries[0]  # a placeholder: only RESULT nodes read a loop, and they are replaced above

    return rebuild(graph, unroll)


def _factors(trips: int, most: int) -> dict[str, int]:
    """Trips per body, rising. A divisor is preferred, since it leaves none over."""
    largest = trips if trips <= most else next((n for n in range(most, most // 2, -1) if trips % n == 0), most)
    return {f"by-{factor}": factor for factor in (largest // 4, largest // 2, largest) if factor > 1}


def _fuses(node: Node) -> bool:
    """Ops that read neighbours do not count: XLA would recompute each trip for each of its consumers."""
    return table.entry_of(node).fusion <= Fusion.WINDOW


def _is_pointwise(loop: Node, smallest_bytes: int) -> bool:
    body = loop.regions[1].nodes
    works_on_arrays = any(op.kind is Kind.POINTWISE and op.type.bytes >= smallest_bytes for op in body)
    return effects.is_pure(loop) and works_on_arrays and all(map(_fuses, body))


def _with_longer_trips(loop: Node, operands: list[Node], count: Count, factor: int) -> Node:
    condition, body = loop.regions
    build = Builder(loop.location)
    parameters = [parameter(old.type, old.overwritable) for old in body.parameters]
    carries, captured = parameters[: len(body.results)], parameters[len(body.results) :]
    for _ in range(factor):
        carries = inlined(build, body, [*carries, *captured])
    longer = build.finish(parameters, carries, body)

    build, counter = Builder(loop.location), condition.parameters[count.carry]
    limit = count.start + count.trips // factor * factor * count.step
    more = build.is_less(counter, build.scalar(limit, counter.type.element))
    test = build.finish(condition.parameters, [more], condition)
    return replace(loop, operands=tuple(operands), regions=(test, longer))
