"""Computes columns without the axis of length 1 that they keep. XLA's reductions would run their vectors along it."""

from collections.abc import Callable
from dataclasses import replace

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild


def without_unit_axes(graph: Graph, is_large: Callable[[Node], bool]) -> Graph:
    def squeeze(build: Builder, node: Node, new: New) -> Node:
        operands = tuple(_squeezed(build, new(x)) for x in node.operands)
        squeezed = build.add(replace(node, operands=operands, type=node.type.reshaped(operands[0].shape)))
        return build.reshape(squeezed, node.shape)

    columns = (node for node in graph.nodes if node.kind is Kind.POINTWISE and node.shape[-1:] == (1,))
    return rebuild(graph, squeeze, filter(is_large, columns))


def _squeezed(build: Builder, x: Node) -> Node:
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    shape = tuple(x.shape[axis] for axis in kept)
    if x.kind is Kind.RESHAPE and x.operands[0].shape == shape:
        return x.operands[0]
    if x.kind is not Kind.BROADCAST:
        return build.reshape(x, shape)
    (source,) = x.operands
    axes = [kept.index(axis) for axis, size in zip(x.axes, source.shape, strict=True) if size != 1]
    return build.broadcast(_squeezed(build, source), shape, axes)
