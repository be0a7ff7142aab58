"""Stores every value of a block in the axis order that makes the copies around FFTs and exchanges cheapest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from hlotool.ir import ANCHORS, Builder, Graph, Kind, Node, Spans, parameter, walks
from hlotool.ir.axes import stored_in
from hlotool.layout import Order, View, assignment, digits, view as views
from hlotool.layout.assignment import Variable
from hlotool.layout.relation import RESULT
from hlotool.rewrite.common import Context, rewrite, step_of
from hlotool.rewrite.memory.order_problem import OrderProblem


@rewrite("axis order", exact=True, whole=True, adds_views=True)
def choose_axis_orders(graph: Graph, context: Context) -> Graph:
    """Stores arrays in the axis order that needs the fewest copies."""

    def order(block: Graph, is_loop: bool = False) -> Graph:
        # A loop shares its orders with the block around it. Any other region is a problem of its own.
        block = walks.map_regions(block, lambda op, region: order(region, op.kind is Kind.WHILE))
        if is_loop or not _has_anchor(block):
            return block
        return _Rebuilder(OrderProblem(block, reorder_sums=not context.exact), context).block(block)

    return order(graph)


def _has_anchor(graph: Graph) -> bool:
    return any(
        node.kind in ANCHORS or (node.kind is Kind.WHILE and _has_anchor(node.regions[1])) for node in graph.nodes
    )


@dataclass(frozen=True)
class _Stored:
    """A value of the old graph, as a view over a node of the new one. Nothing is copied until it is needed."""

    buffer: Node
    view: View

    @staticmethod
    def as_written(node: Node) -> "_Stored":
        return _Stored(node, views.dense(node.shape if node.type.is_plain else ()))

    def written_order(self, build: Builder) -> Node:
        return build.view(self.buffer, self.view) if self.buffer.type.is_plain else self.buffer

    def in_order(self, build: Builder, order: Order) -> Node:
        if not self.buffer.type.is_plain:
            return self.buffer
        if (view := digits.reordered(self.view, order)) is None:
            return _Stored.as_written(self.written_order(build)).in_order(build, order)
        return build.view(self.buffer, view)

    def seen_as(self, build: Builder, node: Node) -> "_Stored":
        if (view := views.apply(self.view, [step_of(node)])) is None:
            return _Stored.as_written(self.written_order(build)).seen_as(build, node)
        return _Stored(self.buffer, view)


class _Rebuilder:
    def __init__(self, stated: OrderProblem, context: Context) -> None:
        self._stated = stated
        # Copies that rely on a cache are slow between axes that lie far apart.
        self._chosen = assignment.assign(stated.sites, stated.problem, context.target.has_cache)
        self._context = context

    def block(self, graph: Graph, carries: Sequence[Variable] = (), returned: Sequence[Variable] = ()) -> Graph:
        build, spans = Builder(), Spans(graph)
        stored = {node: _Stored.as_written(node) for node in graph.parameters}
        for node, site in zip(graph.parameters, carries, strict=False):
            if node.type.is_plain:
                shape = digits.stored_shape(self._order(site, RESULT))
                stored[node] = self._result(site, parameter(node.type.reshaped(shape), node.overwritable))
        parameters = [stored[node].buffer for node in graph.parameters]

        for node in graph.nodes:
            build.location = node.location
            stored[node] = self._node(build, node, [stored[operand] for operand in node.operands])
            if spans.outlives_span(node):
                stored[node] = _Stored.as_written(stored[node].written_order(build))
        results = self._ports(build, [stored[node] for node in graph.results], returned)
        return build.finish(parameters, results, graph)

    def _node(self, build: Builder, node: Node, operands: list[_Stored]) -> _Stored:
        if node.is_view:
            return operands[0].seen_as(build, node)
        if node in self._stated.reordered:
            site = self._stated.site_of[node]
            inputs = tuple(value.in_order(build, self._order(site, port)) for port, value in enumerate(operands))
            if node.kind is Kind.EXCHANGE:
                self._context.fire(f"each of {node.groups.peers} peers is sent one contiguous block", node)
            elif node.kind is Kind.FFT and self._chosen[site] != site.candidates[0]:
                self._context.fire("the axes that this FFT leaves alone are stored in another order", node)
            return self._result(site, build.add(stored_in(node, self._chosen[site], inputs, self._order(site, RESULT))))
        if node.kind is Kind.WHILE:
            return _Stored.as_written(self._loop(build, node, operands))
        if node.kind is Kind.RESULT and node.operands[0].kind is Kind.WHILE:
            return self._result(self._stated.site_of[node], build.result(operands[0].buffer, node.index))
        return _Stored.as_written(build.copy(node, self._ports(build, operands)))

    def _loop(self, build: Builder, loop: Node, operands: list[_Stored]) -> Node:
        carries = self._stated.carries[loop]
        inputs = tuple(self._ports(build, operands, carries))
        condition, body = loop.regions
        regions = (self.block(condition, carries), self.block(body, carries, returned=carries))
        result_types = tuple(value.type for value in inputs[: len(carries)])
        return build.add(replace(loop, operands=inputs, regions=regions, result_types=result_types))

    def _ports(self, build: Builder, values: list[_Stored], carries: Sequence[Variable] = ()) -> list[Node]:
        return [
            value.in_order(build, self._order(carry, RESULT)) if carry else value.written_order(build)
            for value, carry in zip_longest(values, carries)
        ]

    def _order(self, site: Variable, port: int) -> Order:
        return site.order_at(port, self._chosen[site])

    def _result(self, site: Variable, buffer: Node) -> _Stored:
        return _Stored(buffer, site.view_at(RESULT, self._chosen[site]))
