"""Sums over the devices once after a loop, where each trip did so for a term that it only accumulates."""

from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild
from hlotool.rewrite.common import Context, as_scaled, chain_before, is_op, is_wide, rewrite
from hlotool.rewrite.common.ops import combiner_over_devices
from hlotool.rewrite.loops.trips import count_of, is_users_loop


@rewrite("sum after loop", needs=[Kind.WHILE], suits="smallest_respelled_bytes")
def sink_sums(graph: Graph, context: Context) -> Graph:
    """Reduces an accumulated gradient over the devices once, not on every trip."""
    results: dict[tuple[Node, int], Node] = {}

    def sink(build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is Kind.RESULT:
            return results.get((node.operands[0], node.index))
        # With a known count, all peers take the same trips.
        if not is_users_loop(node) or (count := count_of(node)) is None or count.trips < 2:
            return None
        if not (sums := _accumulated(node, context)):
            return None
        context.fire(f"{len(sums)} sums over devices run once, not {count.trips} times", node)
        condition, body = node.regions
        body = rebuild(body, lambda _, op, inner: inner(op.operands[0]), sums.values())
        operands = (build.full(0, x.type) if port in sums else new(x) for port, x in enumerate(node.operands))
        loop = build.add(replace(node, operands=tuple(operands), regions=(condition, body)))
        for port, op in sums.items():
            total = build.add(replace(op, operands=(own := build.result(loop, port),), type=own.type))
            results[node, port] = build.pointwise("add", new(node.operands[port]), total)
        return loop

    return rebuild(graph, sink)


def _accumulated(loop: Node, context: Context) -> dict[int, Node]:
    """By carry: the sum over devices that reaches only that accumulator, through views and constant factors."""
    condition, body = loop.regions
    users, tested, found = body.users(), condition.users(), {}

    def is_linear(op: Node) -> bool:
        return len(users[op]) == 1 and (op.is_view or ((scaled := as_scaled(op)) is not None and scaled[1].is_moderate))

    for port, (carry, result) in enumerate(zip(body.parameters, body.results, strict=False)):
        is_summed = is_op(result, "add") and users[carry] == [result] and users[result] == [None]
        if is_summed and is_wide(carry) and not tested[condition.parameters[port]]:
            op, _ = chain_before(result.operands[result.operands[0] is carry], is_linear)
            if combiner_over_devices(op) == "add" and len(users[op]) == 1:
                found[port] = op
    return found if context.target.is_worth_respelling(sum(op.type.bytes for op in found.values())) else {}
