"""Makes one exchange of two that have only views between them."""

from collections.abc import Callable

from hlotool.ir import table
from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.layout import digits
from hlotool.rewrite.log import Log
from hlotool.rewrite.ops import peer_digit

NAME = "compose exchanges"


def compose_exchanges(graph: Graph, log: Log) -> Graph:
    spans, users = Spans(graph), graph.users()
    composed: set[Node] = set()

    def compose(build: Builder, second: Node, new: Callable[[Node], Node]) -> Node | None:
        if second.kind is not Kind.EXCHANGE:
            return None
        views, first, digit = list[Node](), second.operands[0], peer_digit(second)
        while first.is_view and len(users[first]) == 1 and (cuts := table.backward(first, digit)) and cuts[0]:
            views.insert(0, first)
            first, digit = first.operands[0], cuts[0]
        if first.kind is not Kind.EXCHANGE or first in composed or len(users[first]) > 1 or digit.axis == 0:
            return None
        joint = first.detail.times(second.detail)
        if not spans.together(first, second) or (joint is None and first.detail != second.detail):
            return None

        split, axis = digits.isolated(first.shape, digit)
        x = build.move_axis(build.reshape(new(first.operands[0]), split), axis, 1)
        if joint:
            flat = build.reshape(x, (joint.peers, *x.shape[2:]))
            x = build.reshape(build.exchange(flat, joint), x.shape)
        else:
            # Element (i, j) of device p ends as (p, i) of device j: one exchange of j, with the digits swapped.
            x = build.exchange(build.move_axis(x, 1, 0), first.detail)
        x = build.reshape(build.move_axis(x, 1, axis), first.shape)
        for view in views:
            x = build.copy(view, [x])
        composed.add(second)
        log.fire(NAME, f"one exchange among {(joint or first.detail).peers} in place of two", second)
        return x

    return rebuild(graph, compose)
