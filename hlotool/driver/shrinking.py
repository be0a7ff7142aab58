"""Cuts a graph down while it still shows a fault. The result computes something else: it is only for reproducers."""

import time
from collections.abc import Callable

from hlotool.ir import Builder, Graph, Kind, New, Node, effects, rebuild, walks


def shrunk(graph: Graph, shows_fault: Callable[[Graph], bool], seconds: float) -> Graph:
    """Drops ever smaller groups of ops, and with them all that only they needed."""
    deadline = time.monotonic() + seconds
    ops = _droppable(graph)
    size = len(ops)
    while size := size // 2:
        end = len(ops)
        while end > 0 and time.monotonic() < deadline:
            smaller = _without(graph, set(ops[max(end - size, 0) : end]))
            if len(left := _droppable(smaller)) < len(ops) and shows_fault(smaller):
                graph, ops = smaller, left
            end = min(end - size, len(ops))
    return graph


def _droppable(graph: Graph) -> list[Node]:
    return [node for node in graph.walk() if node.type.is_plain and effects.is_pure(node) and not _is_filler(node)]


def _is_filler(node: Node) -> bool:
    scalar = node.operands[0] if node.kind is Kind.BROADCAST else node
    return scalar.kind is Kind.CONSTANT and not scalar.shape


def _without(graph: Graph, dropped: set[Node]) -> Graph:
    """An op gives way to an operand of its type, or else to zeros."""

    def drop(build: Builder, node: Node, new: New) -> Node:
        alike = (new(operand) for operand in node.operands if operand.type == node.type and not _is_filler(operand))
        return next(alike, None) or build.full(0, node.type)

    renewed = walks.map_regions(graph, lambda _, region: _without(region, dropped))
    return rebuild(renewed, drop, (new for old, new in zip(graph.nodes, renewed.nodes, strict=True) if old in dropped))
