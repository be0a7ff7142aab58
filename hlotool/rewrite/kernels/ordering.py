"""Keeps a block in an order in which the ops of each kernel are neighbours."""

from collections.abc import Collection
from dataclasses import replace

from hlotool.ir import Graph, Node


class Ordering:
    """The ops of one group must lie in one span."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes = graph, list(graph.nodes)
        self.position = dict.fromkeys(graph.parameters, -1) | {node: place for place, node in enumerate(graph.nodes)}
        self._inputs: dict[Node, Collection[Node]] = {}  # of a grouped op: those of its whole group

    @property
    def graph(self) -> Graph:
        return replace(self._graph, nodes=tuple(self._nodes))

    def is_grouped(self, node: Node) -> bool:
        return node in self._inputs

    def can_group(self, nodes: Collection[Node]) -> bool:
        """Whether no path leaves them and comes back."""
        first = min(map(self.position.__getitem__, nodes))
        seen = {x for node in nodes for x in node.operands if x not in nodes and self.position[x] > first}
        pending = list(seen)
        while pending:
            node = pending.pop()
            for operand in self._inputs.get(node, node.operands):
                if operand in nodes:
                    return False
                if operand not in seen and self.position[operand] > first:
                    seen.add(operand)
                    pending.append(operand)
        return True

    def group(self, nodes: Collection[Node]) -> None:
        places = [self.position[node] for node in nodes]
        window = self._nodes[(first := min(places)) : max(places) + 1]
        later = set(nodes)
        for node in window:
            if not later.isdisjoint(self._inputs.get(node, node.operands)):
                later.add(node)
        window.sort(key=lambda node: 1 if node in nodes else 2 * (node in later))
        self._nodes[first : first + len(window)] = window
        self.position |= {node: place for place, node in enumerate(window, first)}
        self._inputs |= dict.fromkeys(nodes, frozenset(x for node in nodes for x in node.operands if x not in nodes))
