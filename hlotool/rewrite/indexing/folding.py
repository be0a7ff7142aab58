"""Removes what hides a copy from the index maps: bounds checks that always pass, sums of zeros, and empty parts."""

from math import copysign

from hlotool.ir import Builder, Graph, Kind, New, Node, constants, rebuild
from hlotool.rewrite.common.ops import is_op, scalar_of
from hlotool.rewrite.indexing.indexed import is_as_read


def folded(graph: Graph) -> Graph:
    zeros: set[Node] = set()
    for node in graph.nodes:
        keeps_zeros = (
            node.is_view or node.kind is Kind.BROADCAST or is_op(node, "add", "complex", "real", "imag", "convert")
        )
        is_positive_zero = node.value == 0 and all(copysign(1, x) > 0 for x in (node.value.real, node.value.imag))
        if is_positive_zero or (keeps_zeros and zeros.issuperset(node.operands)):
            zeros.add(node)

    def fold(build: Builder, node: Node, new: New) -> Node | None:
        if node in zeros:
            return build.full(0, node.type) if node.kind is Kind.POINTWISE and node.shape else None
        if is_op(node, "select") and (test := scalar_of(node.operands[0])):
            passes = constants.integer(test)
            return None if passes is None else new(node.operands[1 if passes else 2])
        if is_as_read(node, "stablehlo.concatenate"):
            parts = [new(part) for part in node.operands if part.type.size]
            is_plain = all(part.type.is_plain for part in parts)
            return build.concatenate(parts, dict(node.attributes)["dimension"].value) if is_plain else None
        return None

    return rebuild(graph, fold)
