"""Keeps the padding that an uneven exchange needs on the array until the next one, so that the two can cancel.

pad(f(slice(x))) becomes f(x) with its padding masked, where f is pointwise.
"""

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, rebuild
from hlotool.layout import Digit, digits
from hlotool.rewrite.common import Context, of_kind, rewrite, seen_through
from hlotool.rewrite.common.pushing import Push

_MOST_OPS = 120


@rewrite("keep padding", exact=True, needs=[Kind.PAD])
def keep_padding(graph: Graph, context: Context) -> Graph:
    """Keeps an uneven axis padded between two exchanges, so that they can cancel."""
    spans = Spans(graph)
    sent = {seen_through(node.operands[0])[0] for node in of_kind(graph, Kind.EXCHANGE)}

    def keep(build: Builder, pad: Node, new: New) -> Node | None:
        (axis,), ((low, high, interior),), (x, value) = pad.axes, pad.windows.values(), pad.operands
        if low or interior or high < 0 or x.shape[axis] == 1:
            return None
        length = pad.shape[axis]
        received: list[Node] = []

        def passes(node: Node) -> bool:
            return (node.is_view or node.kind in (Kind.POINTWISE, Kind.BROADCAST)) and spans.together(node, pad)

        def undo_slice(node: Node, digit: Digit) -> Node | None:
            if not (spans.together(node, pad) and _drops_received_padding(node, digit, length)):
                return None
            received.append(node)
            return new(node.operands[0])

        def widen(node: Node, digit: Digit) -> Node:
            parts = build.digit_first(new(node), digit)
            padded = build.pad(parts, build.scalar(0, node.type.element), {0: (0, high, 0)})
            return build.digit_back(padded, digits.resized(node.shape, digit, length), digit._replace(size=length))

        wide = Push(build, new, passes, undo_slice, widen, _MOST_OPS, length)(x, digits.whole_axis(x.shape, axis))
        if not received:
            return None
        index = build.iota(length, "i32")
        inside = build.is_less(index, build.full(x.shape[axis], index.type))
        context.fire(f"an axis of {x.shape[axis]} stays padded to {length} between exchanges", pad)
        mask, filler = build.broadcast(inside, pad.shape, (axis,)), build.broadcast(new(value), pad.shape, ())
        return build.pointwise("select", mask, wide, filler)

    return rebuild(graph, keep, (node for node in sent if node.kind is Kind.PAD and len(node.axes) == 1))


def _drops_received_padding(node: Node, digit: Digit, length: int) -> bool:
    return (
        node.kind is Kind.SLICE
        and node.windows == {digit.axis: (0, digit.size, 1)}
        and node.operands[0].shape[digit.axis] == length
        and seen_through(node.operands[0])[0].kind is Kind.EXCHANGE
    )
