"""Gives code inside and outside GSPMD's manual regions their own copies of the values that both compute.

Such a region is no block of its own, so equal ops get merged across its edge. XLA can then abort, as the one
value would need a manual sharding and an automatic one.
"""

from collections import defaultdict
from dataclasses import replace

from hlotool.ir import effects, names
from hlotool.ir.graph import Graph, Node, in_every_block

# Whether the operand of each call at the edge of a region is manual. Other ops read their own side.
_READS_MANUAL: dict[str | None, bool] = {names.ENTER_MANUAL: False, names.LEAVE_MANUAL: True}


def without_shared_values(graph: Graph) -> Graph:
    return in_every_block(graph, _unshared)


def _unshared(graph: Graph) -> Graph:
    if not any(node.call_target in _READS_MANUAL for node in graph.nodes):
        return graph
    sides: defaultdict[Node, set[bool]] = defaultdict(set, {result: {False} for result in graph.results})
    for node in reversed(graph.nodes):
        if not (sides[node] and effects.is_pure(node)):
            sides[node] = {any(sides[node]) if sides[node] else not node.unpartitioned}  # it may not be repeated
        for operand in node.operands:
            sides[operand].update(_READS_MANUAL.get(node.call_target, side) for side in sides[node])

    new = {(parameter, side): parameter for parameter in graph.parameters for side in (False, True)}
    nodes = []
    for node in graph.nodes:
        for side in sorted(sides[node]):
            operands = tuple(new[operand, _READS_MANUAL.get(node.call_target, side)] for operand in node.operands)
            nodes.append(copy := replace(node, operands=operands))
            new[node, side] = copy
            new.setdefault((node, not side), copy)
    return replace(graph, nodes=tuple(nodes), results=tuple(new[result, False] for result in graph.results))
