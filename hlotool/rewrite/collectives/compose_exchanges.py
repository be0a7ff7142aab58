"""Makes one exchange of two that have only views between them."""

from hlotool.ir.builder import Builder, New, rebuild
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.layout import digits
from hlotool.rewrite.common.chains import chain_before, digit_before, replayed
from hlotool.rewrite.common.context import Context
from hlotool.rewrite.common.ops import peer_digit
from hlotool.rewrite.common.pass_type import rewrite


@rewrite("compose exchanges", exact=True, needs=[Kind.EXCHANGE])
def compose_exchanges(graph: Graph, context: Context) -> Graph:
    """Sends data once where two exchanges follow each other."""
    spans, users = Spans(graph), graph.users()
    composed: set[Node] = set()

    def compose(build: Builder, second: Node, new: New) -> Node | None:
        if second.kind is not Kind.EXCHANGE:
            return None
        first, views = chain_before(second.operands[0], lambda node: node.is_view and len(users[node]) == 1)
        digit = digit_before(views, peer_digit(second))
        if first.kind is not Kind.EXCHANGE or first in composed or len(users[first]) > 1 or not digit or not digit.axis:
            return None
        joint = first.groups.times(second.groups)
        if not spans.together(first, second) or (joint is None and first.groups != second.groups):
            return None

        split, axis = digits.isolated(first.shape, digit)
        x = build.move_axis(build.reshape(new(first.operands[0]), split), axis, 1)
        if joint:
            flat = build.reshape(x, (joint.peers, *x.shape[2:]))
            x = build.reshape(build.exchange(flat, joint), x.shape)
        else:
            # Element (i, j) of device p ends as (p, i) of device j: one exchange of j, with the digits swapped.
            x = build.exchange(build.move_axis(x, 1, 0), first.groups)
        x = build.reshape(build.move_axis(x, 1, axis), first.shape)
        composed.add(second)
        context.fire(f"one exchange among {(joint or first.groups).peers} in place of two", second)
        return replayed(build, views, x, new)

    return rebuild(graph, compose)
