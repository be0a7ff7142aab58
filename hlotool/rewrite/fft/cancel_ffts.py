"""Cancels an FFT against the inverse transform of the same axis. rfft(irfft(x)) is not x, and stays."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from hlotool.ir import ANCHORS, Builder, Graph, Kind, New, Node, Spans, backward, rebuild
from hlotool.layout import Digit, digits
from hlotool.rewrite.common import Context, as_scaled, is_linear, of_kind, rewrite
from hlotool.rewrite.common.chains import digits_before, is_view_or_scale, main_operand, replayed
from hlotool.rewrite.fft.hermitian import joined

_UNDONE_BY = {"FFT": "IFFT", "IFFT": "FFT", "RFFT": "IRFFT"}
_LONGEST = 64


@rewrite("cancel FFTs", needs=[Kind.FFT])
def cancel_ffts(graph: Graph, context: Context) -> Graph:
    """Removes an FFT and the inverse that undoes it."""
    if len(ffts := of_kind(graph, Kind.FFT)) < 2:
        return graph
    spans, users = Spans(graph), graph.users()
    used_up: set[Node] = set()

    def cancel(build: Builder, second: Node, new: New) -> Node | None:
        node, between = second.operands[0], list[tuple[Node, Digit]]()
        parts = [digits.whole_axis(node.shape, second.axes[0])]  # views may spread the axis over several
        is_real, is_shared = not second.type.is_complex, False
        while not (node.kind is Kind.FFT and any(part.axis in node.axes for part in parts)):
            is_shared |= len(users[node]) > 1
            if not (spans.together(node, second) and _commutes(node, is_real)) or len(between) > _LONGEST:
                return None
            earlier = _parts_before(node, parts)
            if not earlier or (is_real and len(earlier) > 1) or node in used_up or (is_shared and node.kind in ANCHORS):
                return None
            between.insert(0, (node, parts[0]))
            node, parts = main_operand(node), earlier
        first = node.transform
        undoes = (_UNDONE_BY.get(first.type), first.lengths) == (second.transform.type, second.transform.lengths)
        is_same_axis = parts == [digits.whole_axis(node.shape, node.axes[0])]
        if not (undoes and is_same_axis) or node in used_up or not spans.together(node, second):
            return None

        x = new(node.operands[0])
        for op, digit in _scales_after_views(between):
            shape = digits.resized(op.shape, digit, second.shape[-1]) if is_real else op.shape
            x = replayed(build, [op if as_scaled(op) else replace(op, type=x.type.reshaped(shape))], x, new)
        used_up.update([second, *(op for op, _ in between if op.kind in ANCHORS)])
        context.fire(f"{second.transform.type} undoes {first.type}", second)
        return x

    return rebuild(graph, cancel, (fft for fft in ffts if len(fft.axes) == 1))


def _scales_after_views(ops: list[tuple[Node, Digit]]) -> Iterator[tuple[Node, Digit]]:
    """Views that meet can collapse, which uncovers the next pair of exchanges."""
    for _, run in groupby(ops, key=lambda op: is_view_or_scale(op[0])):
        yield from sorted(run, key=lambda op: not op[0].is_view)


def _parts_before(node: Node, parts: list[Digit]) -> list[Digit] | None:
    if not node.is_view:
        return parts if all(backward(node, part) for part in parts) else None
    return [part for part in joined(digits_before([node], parts) or ()) if isinstance(part, Digit)]


def _commutes(node: Node, on_real_data: bool) -> bool:
    if scaled := as_scaled(node):
        return not on_real_data or scaled[1].is_real
    if node.kind is Kind.FFT:
        return not on_real_data and node.type == node.operands[0].type
    return is_linear(node)
