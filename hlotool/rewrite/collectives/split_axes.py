"""Splits a slice, pad or reduction in two where only its exchanged axis stops an exchange from passing it."""

from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, backward, forward, names, rebuild
from hlotool.layout import Digit
from hlotool.rewrite.common import Context, helper, of_kind, peer_digit
from hlotool.rewrite.common.ops import is_view_or_pointwise


@helper("split at exchanged axes", needs=[Kind.EXCHANGE])
def split_at_exchanged_axes(graph: Graph, context: Context) -> Graph:
    """Splits an op of several axes, so that an exchange can pass part of it."""
    spans = Spans(graph)
    received, to_send = _received_digits(graph), _digits_to_send(graph)

    def split(build: Builder, node: Node, new: New) -> Node | None:
        found = to_send.get(node) if node.kind is Kind.PAD else received.get(node.operands[0])
        if found is None or len(node.axes) < 2 or found[1].axis not in node.axes or not spans.together(node, found[0]):
            return None
        axis, x = found[1].axis, new(node.operands[0])
        if node.kind is Kind.SLICE:
            windows = node.windows
            last = {axis: windows.pop(axis)}
            return build.slice(build.slice(x, windows), last)
        if node.kind is Kind.PAD:
            margins, value = node.windows, new(node.operands[1])
            if any(size < 0 for margin in margins.values() for size in margin):
                return None
            return build.pad(build.pad(x, value, {axis: margins.pop(axis)}), value, margins)
        if context.exact or not _may_store_partial_result(node):
            return None
        others = tuple(other for other in node.axes if other != axis)
        partial = _reduced(build, node, x, new(node.operands[1]), others)
        remaining = axis - sum(other < axis for other in others)
        return _reduced(build, node, partial, new(node.operands[1]), (remaining,))

    return rebuild(graph, split, of_kind(graph, Kind.SLICE, Kind.PAD, Kind.REDUCE))


def _may_store_partial_result(reduce: Node) -> bool:
    # A sum of narrow floats may be accumulated in a wider type, which a stored partial sum would lose.
    is_narrow = reduce.type.is_inexact and reduce.type.element_bytes < 4
    return reduce.name in names.IDEMPOTENT or not is_narrow


def _reduced(build: Builder, like: Node, x: Node, initial: Node, axes: tuple[int, ...]) -> Node:
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return build.add(replace(like, operands=(x, initial), axes=axes, type=like.type.reshaped(shape)))


def _received_digits(graph: Graph) -> dict[Node, tuple[Node, Digit]]:
    found = {}
    for node in graph.nodes:
        if node.kind is Kind.EXCHANGE:
            found[node] = node, peer_digit(node)
        elif is_view_or_pointwise(node):
            for port, operand in enumerate(node.operands):
                if operand in found and (digit := forward(node, port, found[operand][1])):
                    found[node] = found[operand][0], digit
    return found


def _digits_to_send(graph: Graph) -> dict[Node, tuple[Node, Digit]]:
    found = {}
    for node in reversed(graph.nodes):
        if node.kind is Kind.EXCHANGE:
            found[node.operands[0]] = node, peer_digit(node)
        elif node in found and is_view_or_pointwise(node):
            for operand, digit in zip(node.operands, backward(node, found[node][1]) or (), strict=False):
                if digit:
                    found[operand] = found[node][0], digit
    return found
