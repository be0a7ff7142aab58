"""Cancels a roll against its inverse across pointwise ops, as in ifftshift(kernel * fftshift(x))."""

from collections.abc import Callable

from hlotool.ir import table
from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.layout import digits
from hlotool.layout.digits import Digit
from hlotool.rewrite.log import Log

NAME = "cancel shifts"
_MOST_OPS = 100
_PASSED = (Kind.RESHAPE, Kind.TRANSPOSE, Kind.POINTWISE, Kind.BROADCAST, Kind.ROLL)


def cancel_rolls(graph: Graph, log: Log) -> Graph:
    if sum(node.kind is Kind.ROLL for node in graph.nodes) < 2:
        return graph
    spans, users = Spans(graph), graph.users()
    changed: set[Node] = set()  # overlapping moves wait for the next sweep

    def cancel(build: Builder, roll: Node, new: Callable[[Node], Node]) -> Node | None:
        if roll.kind is not Kind.ROLL:
            return None
        built: dict[tuple[Node, Digit], Node] = {}
        cancelled: list[Node] = []
        added: list[Node] = []

        def rolled(node: Node, digit: Digit) -> Node:
            if (node, digit) not in built:
                built[node, digit] = node  # counted at once, to bound the depth
                built[node, digit] = build_rolled(node, digit)
            return built[node, digit]

        def build_rolled(node: Node, digit: Digit) -> Node:
            is_open = node.kind in _PASSED and spans.together(node, roll) and len(built) < _MOST_OPS
            if is_open and node.kind is Kind.ROLL and digit == digits.whole_axis(node.shape, node.axes[0]):
                cancelled.append(node)
                if (node.detail + roll.detail) % digit.size:
                    added.append(node)
                return build.roll(new(node.operands[0]), digit.axis, node.detail + roll.detail)
            if is_open and (cuts := table.backward(node, digit)) is not None:
                pairs = zip(node.operands, cuts, strict=True)
                return build.copy(node, [rolled(x, cut) if cut else new(x) for x, cut in pairs])
            added.append(node)
            split, axis = digits.isolated(node.shape, digit)
            return build.reshape(build.roll(build.reshape(new(node), split), axis, roll.detail), node.shape)

        result = rolled(roll.operands[0], digits.whole_axis(roll.shape, roll.axes[0]))
        involved = {roll, *(node for node, _ in built)}
        dropped = [node for node in cancelled if involved.issuperset(users[node])]
        saved = sum(node.type.bytes for node in (roll, *dropped)) - sum(node.type.bytes for node in added)
        if not cancelled or saved <= 0 or not changed.isdisjoint(involved):
            return None
        changed.add(roll)
        log.fire(NAME, "it meets an earlier shift of the same axis", roll)
        return result

    return rebuild(graph, cancel)
