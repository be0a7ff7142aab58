"""Replaces several ops of one span by something that needs all their operands at once."""

from collections.abc import Callable, Collection, Sequence

from hlotool.ir.builder import Builder
from hlotool.ir.graph import Graph, Node

Replacement = Callable[[Builder, dict[Node, Node]], Sequence[Node]]


def replace_together(
    graph: Graph, last: Node, outputs: Collection[Node], replacement: Replacement
) -> tuple[Graph, dict[Node, Node]]:
    """Builds new values for `outputs` where `last` stood. Their earlier readers move behind that point.

    Nothing that the replacement reads may depend on an output. Also returns the map from old nodes to new.
    """
    build = Builder()
    new = {node: node for node in graph.parameters}
    postponed: list[Node] = []
    for node in graph.nodes:
        if node not in outputs:
            if all(operand in new for operand in node.operands):
                new[node] = build.copy(node, [new[operand] for operand in node.operands])
            else:
                postponed.append(node)
        if node is last:
            build.location = node.location
            new.update(zip(outputs, replacement(build, new), strict=True))
            for reader in postponed:
                new[reader] = build.copy(reader, [new[operand] for operand in reader.operands])
    return build.finish(graph.parameters, [new[node] for node in graph.results], graph), new
