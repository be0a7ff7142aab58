"""Which producers a kernel should compute, where it could load their values."""

from collections.abc import Collection, Set
from heapq import heapify, heappop, heappush

from hlotool.ir import Graph, Kind, Node, Spans, table, walks
from hlotool.rewrite.common import is_op
from hlotool.rewrite.common.ops import generated_values
from hlotool.rewrite.kernels import arithmetic

_MOST_PRIVATE = 200
MOST_RECOMPUTED = 10  # ops that others need too
_CHEAP_FLOPS = 2  # for an element


class Producers:
    def __init__(self, graph: Graph, functions: Set[str]) -> None:
        """`functions` are those of the back end's library."""
        self.users, self.spans, self.generated = graph.users(), Spans(graph), generated_values(graph)
        self.stored: set[Node] = set()  # the values that kernels give
        self._graph, self._functions = graph, functions
        self._position = {node: position for position, node in enumerate(graph.nodes)}

    def can_spell(self, node: Node) -> bool:
        return arithmetic.can_spell(node, self._functions)

    def is_fusible(self, node: Node) -> bool:
        return table.entry_of(node).copies or self.can_spell(node)

    def is_recomputed(self, node: Node) -> bool:
        """Whether each reader should compute it, as XLA's fusions do. Loading it would make XLA store it too."""
        if node in self.generated:
            return not arithmetic.calls_library(node)
        if is_op(node, "real", "imag", "convert"):
            return True
        ops = walks.reachable(node, lambda op: op.operands if self.is_transient(op) else ())
        arrays = [op for op in ops if not (self.is_transient(op) or op in self.generated)]
        return self.is_transient(node) and len(arrays) == 1 and len(ops) <= MOST_RECOMPUTED

    def is_transient(self, node: Node) -> bool:
        is_cheap = self.can_spell(node) and table.entry_of(node).flops(node) <= _CHEAP_FLOPS * node.type.size
        is_cheap &= not (is_op(node, "abs") and node.operands[0].type.is_complex)
        return (node.kind is Kind.RESHAPE or is_cheap) and node not in self.stored and node not in self.generated

    def private_to(self, members: Collection[Node]) -> set[Node]:
        """These ops, and those that only they need, directly or not."""
        private, seen, queue = set[Node](), set(members), [-self._position[node] for node in members]
        heapify(queue)
        while queue and len(private) < len(members) + _MOST_PRIVATE:
            node = self._graph.nodes[-heappop(queue)]
            if node in members or (private.issuperset(self.users[node]) and self.is_fusible(node)):
                private.add(node)
                for operand in set(node.operands) - seen - self.stored:
                    if operand in self._position:
                        seen.add(operand)
                        heappush(queue, -self._position[operand])
        return private
