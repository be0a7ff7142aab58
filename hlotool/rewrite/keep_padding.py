"""Keeps the padding that an uneven exchange needs on the array until the next one, so that the two can cancel.

pad(f(slice(x))) becomes f(x) with its padding masked, where f is pointwise.
"""

from collections.abc import Callable

from hlotool.ir import table
from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.layout import digits
from hlotool.layout.digits import Digit
from hlotool.rewrite.log import Log
from hlotool.rewrite.ops import Cut
from hlotool.rewrite.views import seen_through

NAME = "keep padding"
_MOST_OPS = 120


def keep_padding(graph: Graph, log: Log) -> Graph:
    if not any(node.kind is Kind.PAD for node in graph.nodes):
        return graph
    spans = Spans(graph)
    sent = {seen_through(node.operands[0])[0] for node in graph.nodes if node.kind is Kind.EXCHANGE}

    def keep(build: Builder, pad: Node, new: Callable[[Node], Node]) -> Node | None:
        if pad.kind is not Kind.PAD or pad not in sent or len(pad.axes) != 1:
            return None
        (axis,), ((low, high, interior),), (x, value) = pad.axes, pad.detail, pad.operands
        if low or interior or high < 0 or x.shape[axis] == 1:
            return None
        length = pad.shape[axis]
        widened: dict[Cut, Node] = {}
        received: list[Node] = []

        def widen(node: Node, digit: Digit) -> Node:
            if (node, digit) in widened:
                return widened[node, digit]
            cuts = table.backward(node, digit)
            passes = node.is_view or node.kind in (Kind.POINTWISE, Kind.BROADCAST)
            widened[node, digit] = node  # counted at once, to bound the depth
            if spans.together(node, pad) and _drops_received_padding(node, digit, length):
                received.append(node)
                result = new(node.operands[0])
            elif cuts is not None and passes and spans.together(node, pad) and len(widened) < _MOST_OPS:
                pairs = zip(node.operands, cuts, strict=True)
                operands = tuple(widen(operand, cut) if cut else new(operand) for operand, cut in pairs)
                result = build.add(table.resized(node, operands, digit, length))
            else:
                parts = build.digit_first(new(node), digit)
                padded = build.pad(parts, build.scalar(0, node.type.element), {0: (0, high, 0)})
                result = build.digit_back(
                    padded, digits.resized(node.shape, digit, length), digit._replace(size=length)
                )
            widened[node, digit] = result
            return result

        wide = widen(x, digits.whole_axis(x.shape, axis))
        if not received:
            return None
        index = build.iota(length, "i32")
        inside = build.is_less(index, build.full(x.shape[axis], index.type))
        log.fire(NAME, f"an axis of {x.shape[axis]} stays padded to {length} between exchanges", pad)
        mask, filler = build.broadcast(inside, pad.shape, (axis,)), build.broadcast(new(value), pad.shape, ())
        return build.pointwise("select", mask, wide, filler)

    return rebuild(graph, keep)


def _drops_received_padding(node: Node, digit: Digit, length: int) -> bool:
    return (
        node.kind is Kind.SLICE
        and (node.axes, node.detail) == ((digit.axis,), ((0, digit.size, 1),))
        and node.operands[0].shape[digit.axis] == length
        and seen_through(node.operands[0])[0].kind is Kind.EXCHANGE
    )
