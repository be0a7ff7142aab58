"""Checks what every pass assumes of a graph, so that a fault shows at the pass that made it."""

from hlotool.ir import declared, relations, table
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.ir.printer import printed


class InvalidGraph(Exception):
    pass


def verify(graph: Graph) -> None:
    defined = set(graph.parameters)
    for position, node in enumerate(graph.nodes, len(graph.parameters)):
        if node in defined:
            problem: str | None = "is defined twice"
        else:
            problem = _problem(node) if defined.issuperset(node.operands) else "reads a value that is not yet defined"
        if problem:
            raise InvalidGraph(f"{node}, value {position} of its block, {problem}:\n{printed(graph)}")
        defined.add(node)
        for region in node.regions:
            verify(region)
    if not defined.issuperset(graph.results):
        raise InvalidGraph(f"a result is not defined:\n{printed(graph)}")


def _problem(node: Node) -> str | None:
    if node.kind is Kind.PARAMETER:
        return "stands among the ops"
    if node.kind in (Kind.POINTWISE, Kind.DECLARED) and table.kind_of(node.name) is not node.kind:
        return f"is named {node.name!r}, which the table has as no such op"
    if not isinstance(node.payload, table.payload_type(node)):
        return f"holds a {type(node.payload).__name__}"
    if node.kind is Kind.RESULT:
        given = node.operands[0].result_types or ()
        return None if given[node.index : node.index + 1] == (node.type,) else "is no result of its operand"
    if any(operand.result_types is not None for operand in node.operands):
        return "reads an op in place of one of its results"
    relation = declared.relation_of_several(node) if table.is_wall(node) else table.relation_of(node)
    if relation and not relations.fits(relation, node):
        return "has axes of unequal sizes"
    if table.entry_of(node).copies and any(x.type.element != node.type.element for x in node.operands):
        return "changes the element type"
    return _region_problem(node) if node.regions else _shape_problem(node)


def _shape_problem(node: Node) -> str | None:
    """Along the axes that the op acts on, of which its relation says nothing."""
    before = node.operands[0].shape if node.operands else ()
    if node.kind is Kind.RESHAPE:
        fits = node.operands[0].type.size == node.type.size
    elif node.kind is Kind.TRANSPOSE:
        fits = sorted(node.axes) == list(range(len(before))) and node.shape == tuple(before[a] for a in node.axes)
    elif node.kind is Kind.EXCHANGE:
        fits = node.shape == before and before[0] == node.groups.peers
    elif node.kind is Kind.FFT:
        longer = max(before, node.shape) if node.transform.type != "IRFFT" else node.shape
        fits = node.axes == tuple(range(len(before)))[-len(node.axes) :] and node.transform.lengths == tuple(
            longer[axis] for axis in node.axes
        )
    elif node.kind is Kind.SLICE:
        fits = all(len(range(before[axis])[slice(*cut)]) == node.shape[axis] for axis, cut in node.windows.items())
    elif node.kind is Kind.CONCATENATE:
        fits = sum(part.shape[node.axes[0]] for part in node.operands) == node.shape[node.axes[0]]
    else:
        return None
    return None if fits else "has the wrong shape"


def _region_problem(node: Node) -> str | None:
    given = [operand.type for operand in node.operands]
    for region in node.regions:
        taken = [parameter.type for parameter in region.parameters]
        shared = len(given) if node.kind is Kind.WHILE else region.captures
        if taken[len(taken) - shared :] != given[len(given) - shared :]:
            return "passes other types than its region takes"
    if node.kind is Kind.WHILE:
        body = node.regions[1]
        carries = given[: len(given) - body.captures]
        if not carries == [result.type for result in body.results] == list(node.result_types or ()):
            return "changes the type of a carry"
    return None
