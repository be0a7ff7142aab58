"""Cancels a roll against its inverse across pointwise ops, as in ifftshift(kernel * fftshift(x))."""

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, rebuild
from hlotool.layout import Digit, digits
from hlotool.rewrite.common import Context, of_kind, rewrite
from hlotool.rewrite.common.pushing import Push

_MOST_OPS = 100
_PASSED = (Kind.RESHAPE, Kind.TRANSPOSE, Kind.POINTWISE, Kind.BROADCAST, Kind.ROLL)


@rewrite("cancel shifts", exact=True, needs=[Kind.ROLL])
def cancel_rolls(graph: Graph, context: Context) -> Graph:
    """Removes a roll or fftshift and the one that undoes it."""
    if len(rolls := of_kind(graph, Kind.ROLL)) < 2:
        return graph
    spans, users = Spans(graph), graph.users()
    changed: set[Node] = set()  # overlapping moves wait for the next sweep

    def cancel(build: Builder, roll: Node, new: New) -> Node | None:
        cancelled: list[Node] = []
        added: list[Node] = []

        def passes(node: Node) -> bool:
            return node.kind in _PASSED and spans.together(node, roll)

        def join(node: Node, digit: Digit) -> Node | None:
            if not (node.kind is Kind.ROLL and passes(node) and digit == digits.whole_axis(node.shape, node.axes[0])):
                return None
            cancelled.append(node)
            if (node.index + roll.index) % digit.size:
                added.append(node)
            return build.roll(new(node.operands[0]), digit.axis, node.index + roll.index)

        def shift(node: Node, digit: Digit) -> Node:
            added.append(node)
            split, axis = digits.isolated(node.shape, digit)
            return build.reshape(build.roll(build.reshape(new(node), split), axis, roll.index), node.shape)

        push = Push(build, new, passes, join, shift, _MOST_OPS)
        result = push(roll.operands[0], digits.whole_axis(roll.shape, roll.axes[0]))
        involved = {roll, *(node for node, _ in push.visited)}
        dropped = [node for node in cancelled if involved.issuperset(users[node])]
        saved = sum(node.type.bytes for node in (roll, *dropped)) - sum(node.type.bytes for node in added)
        if not cancelled or saved <= 0 or not changed.isdisjoint(involved):
            return None
        changed.add(roll)
        context.fire("it meets an earlier shift of the same axis", roll)
        return result

    return rebuild(graph, cancel, rolls)
