"""States a block's choice of axis orders as a problem for `layout.assignment`."""

from collections.abc import Sequence
from itertools import zip_longest

from hlotool.ir import Graph, Kind, Node, Spans, table
from hlotool.layout.assignment import Link, Problem, Reuse, Tiles, Variable, stored_value
from hlotool.layout.relation import RESULT
from hlotool.layout.view import Step
from hlotool.rewrite.common import step_of
from hlotool.rewrite.memory.in_place import reusable_pairs

_ASSUMED_TRIPS = 8  # of a user's loop: enough to move a copy out of it
_GENERATED = (Kind.BROADCAST, Kind.IOTA)  # XLA computes these in any order for nothing


class OrderProblem:
    """Covers a block and the loops in it. A value that a wall reads or gives keeps its written order."""

    def __init__(self, graph: Graph, reorder_sums: bool) -> None:
        self.problem = Problem()
        self.sites: list[Variable] = []
        self.site_of: dict[Node, Variable] = {}
        self.carries: dict[Node, list[Variable]] = {}
        self.reordered: set[Node] = set()  # ops that are rebuilt from the table
        self._reorder_sums = reorder_sums
        self._add_block(graph, [], 1)

    def _add_block(
        self, graph: Graph, carries: list[Variable], repeats: int, returned: Sequence[Variable] = ()
    ) -> None:
        spans = Spans(graph)
        origins: dict[Node, tuple[Node, tuple[Step, ...]]] = {}

        def link(value: Node, site: Variable, port: int) -> None:
            origin, steps = origins.get(value, (value, ()))
            size = 0 if origin.kind in _GENERATED else value.type.bytes * repeats
            if value.type.is_plain and value.type.size > 1:
                self.problem.links.append(Link(self.site_of[origin], steps, site, port, size))

        def store(values: Sequence[Node], sites: Sequence[Variable] = ()) -> None:
            """The first values take the orders of these sites, and the rest keep their written order."""
            for value, site in zip_longest(values, sites):
                link(value, site or self._stored(value, fixed=True), RESULT)

        for parameter, carry in zip_longest(graph.parameters, carries):
            self.site_of[parameter] = carry or self._stored(parameter, fixed=True)
        for node in graph.nodes:
            if node.is_view:
                origin, steps = origins.get(node.operands[0], (node.operands[0], ()))
                origins[node] = origin, (*steps, step_of(node))
            elif not table.is_wall(node) and (self._reorder_sums or not table.entry_of(node).sums):
                site = self._op_site(node)
                for port, operand in enumerate(node.operands):
                    link(operand, site, port)
            elif node.kind is Kind.WHILE:
                sites = self._carry_sites(node, repeats)
                store(node.operands, sites)
                trips = node.tiling.trips if node.tiling else _ASSUMED_TRIPS
                self._add_block(node.regions[0], sites, repeats * trips)
                self._add_block(node.regions[1], sites, repeats * trips, returned=sites)
            elif node.kind is Kind.RESULT and node.operands[0].kind is Kind.WHILE:
                self.site_of[node] = self.carries[node.operands[0]][node.index]
            else:
                store(node.operands)
                self.site_of[node] = self._stored(node, fixed=True)
            if spans.outlives_span(node) and node.type.is_plain:
                store([node])
                # Later spans read that copy, so no copy of it is made between the fences.
                copy = Node(node.kind, (), node.type)
                origins[node], self.site_of[copy] = (copy, ()), self.sites[-1]
        store(graph.results, returned)

    def _stored(self, value: Node, fixed: bool, tiled_axis: int | None = None) -> Variable:
        plain = value.type.is_plain
        self.sites.append(stored_value(value.shape if plain else (), fixed or not plain, tiled_axis))
        return self.sites[-1]

    def _op_site(self, node: Node) -> Variable:
        shapes = (*(operand.shape for operand in node.operands), node.shape)
        fuses = table.entry_of(node).fusion is not table.Fusion.NONE
        self.site_of[node] = site = Variable(table.relation_of(node), shapes, fuses=fuses)
        self.sites.append(site)
        self.reordered.add(node)
        return site

    def _carry_sites(self, loop: Node, repeats: int) -> list[Variable]:
        initial = loop.operands[: len(loop.operands) - loop.regions[0].captures]
        tiling = loop.tiling
        self.carries[loop] = sites = [
            self._stored(value, False, 0 if tiling and index else None) for index, value in enumerate(initial)
        ]
        if tiling:
            for value, site in zip(initial[1:], sites[1:], strict=True):
                tiles = Tiles(site, tiling.length, value.type.element_bytes, value.type.bytes * repeats)
                self.problem.tiles.append(tiles)
            for read, written in reusable_pairs(loop):
                self.problem.reuses.append(Reuse(sites[read], sites[written], initial[read].type.bytes * repeats))
        return sites
