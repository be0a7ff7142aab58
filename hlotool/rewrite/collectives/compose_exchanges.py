"""Makes one exchange of two that have only views between them."""

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, backward, rebuild
from hlotool.layout import Digit, digits
from hlotool.rewrite.common import Context, chain_before, peer_digit, replayed, rewrite


@rewrite("compose exchanges", exact=True, needs=[Kind.EXCHANGE])
def compose_exchanges(graph: Graph, context: Context) -> Graph:
    """Sends data once where two exchanges follow each other."""
    spans, users = Spans(graph), graph.users()
    composed: set[Node] = set()

    def compose(build: Builder, second: Node, new: New) -> Node | None:
        if second.kind is not Kind.EXCHANGE:
            return None
        first, views = chain_before(second.operands[0], lambda node: node.is_view and len(users[node]) == 1)
        digit: Digit | None = peer_digit(second)
        for view in reversed(views):
            digit = digit and (backward(view, digit) or (None,))[0]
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
