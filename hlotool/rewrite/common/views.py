"""Collapses each chain of reshapes and transposes into at most a reshape, a transpose and a reshape."""

from weakref import WeakSet

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, in_every_block, rebuild
from hlotool.layout import view as views
from hlotool.layout.view import Reshape, Step, Transpose, View

_collapsed = WeakSet[Graph]()  # most passes change nothing, so the same block comes again


def step_of(node: Node) -> Step:
    return Transpose(node.axes) if node.kind is Kind.TRANSPOSE else Reshape(node.operands[0].shape, node.shape)


def seen_through(node: Node) -> tuple[Node, View]:
    """The value as a view over the earliest buffer that has one."""
    buffer, view = node, views.dense(node.shape)
    steps: list[Step] = []
    while buffer.is_view:
        steps.insert(0, step_of(buffer))
        longer = views.apply(views.dense(buffer.operands[0].shape), steps)
        if longer is None:
            break
        buffer, view = buffer.operands[0], longer
    return buffer, view


def collapse_views(graph: Graph) -> Graph:
    return in_every_block(graph, _collapse_block)


def _collapse_block(graph: Graph) -> Graph:
    if graph in _collapsed:
        return graph
    spans = Spans(graph)
    collapsed: dict[Node, tuple[Node, View]] = {}

    def collapse(build: Builder, node: Node, new: New) -> Node:
        (operand,) = node.operands
        view = None
        if operand in collapsed and spans.together(operand, node):
            buffer, earlier = collapsed[operand]
            view = views.apply(earlier, [step_of(node)])
        if view is None:
            buffer, view = operand, views.apply(views.dense(operand.shape), [step_of(node)])
        assert view is not None
        collapsed[node] = buffer, view
        return build.view(new(buffer), view)

    _collapsed.add(result := rebuild(graph, collapse, (node for node in graph.nodes if node.is_view)))
    return result
