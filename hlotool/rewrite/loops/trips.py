"""What is known about a user's loop: how often it runs, and which values never change in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from hlotool.ir import Builder, Graph, Kind, Node, constants
from hlotool.rewrite.common import is_op


@dataclass(frozen=True)
class Count:
    carry: int  # which one counts
    start: int
    step: int
    trips: int


def is_users_loop(node: Node) -> bool:
    return node.kind is Kind.WHILE and node.tiling is None


def invariants(loop: Node, region: Graph) -> dict[Node, Node]:
    """The parameters of a loop's region that keep their first value, with that value."""
    body = loop.regions[1]
    return {
        region.parameters[index]: operand
        for index, operand in enumerate(loop.operands)
        if index >= len(body.results) or body.results[index] is body.parameters[index]
    }


def given_to(op: Node, region: Graph) -> dict[Node, Node]:
    """The parameters of any op's region that stand for one of its operands throughout, with that operand."""
    if op.kind is Kind.WHILE:
        return invariants(op, region)
    passed = len(region.parameters) if op.name == "sdy.manual_computation" else region.captures
    return dict(zip(region.parameters[::-1][:passed], op.operands[::-1], strict=False))


def count_of(loop: Node) -> Count | None:
    """For a condition `counter < bound`, where the counter starts at a constant and grows by one."""
    condition, body = loop.regions
    (test,) = condition.results
    if constants.comparison_of(test) != "LT":
        return None
    counter, bound = test.operands
    if counter not in condition.parameters[: len(body.results)] or counter.type.element not in ("i32", "i64"):
        return None
    carry = condition.parameters.index(counter)
    following, own = body.results[carry], body.parameters[carry]
    if not is_op(following, "add") or following.operands.count(own) != 1:
        return None
    start = constants.integer(loop.operands[carry])
    step = constants.integer(following.operands[following.operands[0] is own], invariants(loop, body))
    limit = constants.integer(bound, invariants(loop, condition))
    if start is None or step is None or limit is None or step <= 0:
        return None
    if limit + step > 1 << (8 * counter.type.element_bytes - 1):
        return None  # the counter could wrap around
    return Count(carry, start, step, len(range(start, limit, step)))


def inlined(build: Builder, graph: Graph, arguments: Sequence[Node]) -> list[Node]:
    new = dict(zip(graph.parameters, arguments, strict=True))
    for node in graph.nodes:
        new[node] = build.copy(node, [new[operand] for operand in node.operands])
    return [new[result] for result in graph.results]
