"""Unrolls loops of pointwise ops, so that XLA makes one kernel of several trips."""

from collections.abc import Callable
from dataclasses import replace

from hlotool.ir import effects, names
from hlotool.ir.builder import Builder, parameter, rebuild
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.rewrite.log import LEAVE, Log
from hlotool.rewrite.loops import Count, count_of, inlined, is_users_loop

NAME = "unroll"
_BUDGET = 256  # ops in one unrolled body
_MOST_TRIPS = 32  # in one body. XLA cuts longer chains into several kernels
_SMALLEST_BYTES = 1 << 12

# Ops that read neighbours are not here: XLA would recompute each trip for each of its readers.
_FUSED = {Kind.POINTWISE, Kind.BROADCAST, Kind.CONSTANT, Kind.IOTA, Kind.RESHAPE, Kind.TRANSPOSE}
_FUSED |= {Kind.READ_WINDOW, Kind.WRITE_WINDOW}
_FUSED_NAMES = names.POINTWISE | names.GENERATORS


def unroll_loops(graph: Graph, log: Log) -> Graph:
    return in_every_block(graph, lambda block: _unroll_in_block(block, log))


def could_unroll(loop: Node) -> bool:
    """For a loop that the partitioner has yet to split, whose ops are known only by name."""
    body = loop.regions[1].nodes if loop.detail == "stablehlo.while" else ()
    return bool(body) and all(node.kind in _FUSED or node.detail in _FUSED_NAMES for node in body)


def _unroll_in_block(graph: Graph, log: Log) -> Graph:
    if not any(map(is_users_loop, graph.nodes)):
        return graph
    results: dict[Node, list[Node]] = {}

    def unroll(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
        if node.kind is Kind.RESULT and node.operands[0] in results:
            return results[node.operands[0]][node.detail]
        if not is_users_loop(node) or not _is_pointwise(node):
            return None
        if (count := count_of(node)) is None:
            log.decline(NAME, "the number of trips is not a constant", node)
            return None
        body = node.regions[1]
        most = min(_MOST_TRIPS, _BUDGET // sum(op.kind is Kind.POINTWISE for op in body.nodes))
        if most < 2 or count.trips < 2:
            return None
        factors = _factors(count.trips, most)
        what = f"loop of {count.trips} trips and {len(body.nodes)} ops"
        if (tactic := log.choose(NAME, what, node, list(factors), list(factors)[-1])) == LEAVE:
            return None
        factor = factors[tactic]
        values = [new(operand) for operand in node.operands]
        carries, captured, done = values[: len(body.results)], values[len(body.results) :], 0
        if count.trips >= 2 * factor:  # XLA would dissolve a loop of one trip
            done = count.trips // factor * factor
            loop = build.add(_with_longer_trips(node, values, count, factor))
            carries = [build.result(loop, index) for index in range(len(carries))]
        log.fire(NAME, f"{count.trips} trips, {factor} at a time" if done else f"all {count.trips} trips", node)
        for trip in range(done, count.trips):
            carries[count.carry] = build.scalar(count.start + trip * count.step, carries[count.carry].type.element)
            carries = inlined(build, body, [*carries, *captured])
        results[node] = carries
        return carries[0]  # only its results read a loop

    return rebuild(graph, unroll)


def _factors(trips: int, most: int) -> dict[str, int]:
    """Trips per body, rising. A divisor is preferred, since it leaves none over."""
    largest = trips if trips <= most else next((n for n in range(most, most // 2, -1) if trips % n == 0), most)
    return {f"by-{factor}": factor for factor in (largest // 4, largest // 2, largest) if factor > 1}


def _is_pointwise(loop: Node) -> bool:
    body = loop.regions[1].nodes
    works_on_arrays = any(op.kind is Kind.POINTWISE and op.type.bytes >= _SMALLEST_BYTES for op in body)
    return effects.is_pure(loop) and works_on_arrays and all(op.kind in _FUSED for op in body)


def _with_longer_trips(loop: Node, operands: list[Node], count: Count, factor: int) -> Node:
    condition, body = loop.regions
    build = Builder(loop.location)
    parameters = [parameter(old.type, old.detail) for old in body.parameters]
    carries, captured = parameters[: len(body.results)], parameters[len(body.results) :]
    for _ in range(factor):
        carries = inlined(build, body, [*carries, *captured])
    longer = build.finish(parameters, carries, body)

    build, counter = Builder(loop.location), condition.parameters[count.carry]
    limit = count.start + count.trips // factor * factor * count.step
    more = build.is_less(counter, build.scalar(limit, counter.type.element))
    return replace(
        loop,
        operands=tuple(operands),
        regions=(build.finish(condition.parameters, [more], condition), longer),
    )
