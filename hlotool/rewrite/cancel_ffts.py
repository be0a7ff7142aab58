"""Cancels an FFT against the inverse transform of the same axis. rfft(irfft(x)) is not x, and stays."""

from collections.abc import Callable
from dataclasses import replace

from hlotool.ir import table
from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.layout import digits
from hlotool.layout.digits import Digit
from hlotool.rewrite.linearity import ANCHORS, is_linear
from hlotool.rewrite.log import Log
from hlotool.rewrite.scaling import as_scaled

NAME = "cancel FFTs"
_UNDONE_BY = {"FFT": "IFFT", "IFFT": "FFT", "RFFT": "IRFFT"}
_LONGEST = 64


def cancel_ffts(graph: Graph, log: Log) -> Graph:
    if sum(node.kind is Kind.FFT for node in graph.nodes) < 2:
        return graph
    spans, users = Spans(graph), graph.users()
    used_up: set[Node] = set()

    def cancel(build: Builder, second: Node, new: Callable[[Node], Node]) -> Node | None:
        if second.kind is not Kind.FFT or len(second.axes) != 1:
            return None
        node, between = second.operands[0], list[tuple[Node, Digit]]()
        digit, is_real, is_shared = (
            digits.whole_axis(node.shape, second.axes[0]),
            not second.type.is_complex,
            False,
        )
        while not (node.kind is Kind.FFT and digit.axis in node.axes):
            is_shared |= len(users[node]) > 1
            cuts = table.backward(node, digit)
            if not (cuts and spans.together(node, second) and _commutes(node, is_real)) or len(between) > _LONGEST:
                return None
            if node in used_up or (is_shared and node.kind in ANCHORS):
                return None
            between.insert(0, (node, digit))
            source = scaled[0] if (scaled := as_scaled(node)) else node.operands[0]
            node, digit = source, cuts[node.operands.index(source)] or digit
        undoes = (_UNDONE_BY.get(node.detail.type), node.detail.lengths) == (
            second.detail.type,
            second.detail.lengths,
        )
        if not undoes or digit.size != node.shape[-1] or node in used_up or not spans.together(node, second):
            return None

        x = new(node.operands[0])
        for op, digit in between:
            if scaled := as_scaled(op):
                x = scaled[1].apply(build, x, new)
            else:
                shape = digits.resized(op.shape, digit, second.shape[-1])
                x = build.copy(replace(op, type=x.type.reshaped(shape)), [x])
        used_up.update([second, *(op for op, _ in between if op.kind in ANCHORS)])
        log.fire(NAME, f"{second.detail.type} undoes {node.detail.type}", second)
        return x

    return rebuild(graph, cancel)


def _commutes(node: Node, on_real_data: bool) -> bool:
    if scaled := as_scaled(node):
        return not on_real_data or scaled[1].is_real
    if node.kind is Kind.FFT:
        return not on_real_data and node.type == node.operands[0].type
    return is_linear(node)
