"""Removes what hides a copy from the index maps: checks that always pass, trivial sums, and empty parts."""

from math import copysign

from hlotool.ir import Builder, Graph, Kind, New, Node, constants, names, rebuild
from hlotool.rewrite.common.ops import is_op, scalar_of
from hlotool.rewrite.indexing.indexed import is_as_read

_KEEPING_ZEROS = ("add", "complex", "real", "imag", "convert")


def folded(graph: Graph) -> Graph:
    zeros: set[Node] = set()
    for node in graph.nodes:
        keeps_zeros = node.is_view or node.kind is Kind.BROADCAST or is_op(node, *_KEEPING_ZEROS)
        if _is_positive_zero(node.value) or (keeps_zeros and zeros.issuperset(node.operands)):
            zeros.add(node)

    def fold(build: Builder, node: Node, new: New) -> Node | None:
        if node in zeros:
            return build.full(0, node.type) if node.kind is Kind.POINTWISE and node.shape else None
        if is_op(node, "select") and (test := scalar_of(node.operands[0])):
            passes = constants.integer(test)
            return None if passes is None else new(node.operands[1 if passes else 2])
        if node.kind is Kind.REDUCE and node.name in names.IDENTITIES and node.type.size == node.operands[0].type.size:
            return build.reshape(new(node.operands[0]), node.shape)
        if is_as_read(node, "stablehlo.concatenate"):
            parts = [new(part) for part in node.operands if part.type.size]
            is_plain = all(part.type.is_plain for part in parts)
            return build.concatenate(parts, dict(node.attributes)["dimension"].value) if is_plain else None
        return None

    return rebuild(graph, fold)


def _is_positive_zero(value: complex | None) -> bool:
    return value is not None and value == 0 and copysign(1, value.real) > 0 and copysign(1, value.imag) > 0
