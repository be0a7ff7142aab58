"""Takes the FFTs that get kernels apart, into one for each axis."""

from collections.abc import Set
from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild, table
from hlotool.rewrite.common.views import collapse_views
from hlotool.rewrite.fft.merge_ffts import by_axis


def one_axis_each(graph: Graph, ffts: Set[Node]) -> tuple[Graph, set[Node]]:
    """With the new FFTs. Each starts along the axis on which the one before it ended, so that they share a kernel."""
    origin, latest, sequences = object(), dict[Node, tuple[int, int]](), dict[Node, list[int]]()
    for position, node in enumerate(graph.nodes):
        before = max((latest[x] for x in node.operands if x in latest), default=None)
        if node in ffts:
            sequences[node] = _sequence(node, before[1] if before else None)
            latest[node] = position, sequences[node][-1]
        elif before and (axis := _followed(node, before[1])) is not None:
            latest[node] = before[0], axis

    def split(build: Builder, node: Node, new: New) -> Node:
        return by_axis(build, new(node.operands[0]), replace(node.transform, origin=origin), sequences[node])

    graph = collapse_views(rebuild(graph, split, ffts))
    return graph, {node for node in graph.nodes if node.kind is Kind.FFT and node.transform.origin is origin}


def _sequence(fft: Node, wanted_first: int | None) -> list[int]:
    """A real transform has its last axis at the real end."""
    axes = list(fft.axes)[:: 1 if fft.transform.is_inverse else -1]
    is_free = fft.transform.type != "RFFT" and (fft.transform.type != "IRFFT" or wanted_first != fft.axes[-1])
    return sorted(axes, key=lambda axis: axis != wanted_first) if is_free else axes


def _followed(node: Node, axis: int) -> int | None:
    """Where that axis of an operand lies in the result."""
    if node.kind is Kind.TRANSPOSE:
        return node.axes.index(axis)
    if node.kind is Kind.RESHAPE:
        tail = node.operands[0].shape[axis:]
        return len(node.shape) - len(tail) if node.shape[-len(tail) :] == tail else None
    keeps_axes = node.kind is Kind.POINTWISE or (table.entry_of(node).copies and node.kind is not Kind.BROADCAST)
    return axis if keeps_axes else None
