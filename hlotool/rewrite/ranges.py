"""XLA may fold (x * a) * b into x * (a * b), and most rewrites can bring two such constants together.

So this runs last, and puts a barrier wherever their product would leave the range of the type.
"""

from collections.abc import Callable, Mapping
from math import inf, log2

from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.factors import value_of
from hlotool.ir.graph import Effect, Graph, Kind, Node, with_regions
from hlotool.rewrite.loops import invariants
from hlotool.rewrite.ops import is_op, scalar_of
from hlotool.rewrite.scaling import Product, products

_OCTAVES = {"f64": 1000, "f32": 120, "bf16": 120, "f16": 14}  # on either side of 1
_MOVES = (Kind.RESHAPE, Kind.TRANSPOSE, Kind.BROADCAST, Kind.SLICE, Kind.REVERSE, Kind.ROLL, Kind.CONCATENATE)

Known = Mapping[Node, Node]  # parameters whose value an enclosing block gives


def keep_factors_apart(graph: Graph, known: Known | None = None) -> Graph:
    graph = with_regions(graph, _changed_regions(graph, known := known or {}))
    # For a value just multiplied by constants, the least and the most octaves that the last few of them add up to.
    reach: dict[Node, tuple[float, float]] = {}
    apart: dict[Node, Node] = {}  # a product, and its operand that gets a barrier
    for node in graph.nodes:
        if scaled := _scaled(node, known):
            value, octaves = scaled
            low, high = reach.get(value, (0, 0))
            low, high = min(low, 0) + octaves, max(high, 0) + octaves
            if octaves and value in reach and max(-low, high) > _OCTAVES.get(node.type.real_element, inf):
                apart[node], low, high = value, octaves, octaves
            if octaves or value in reach:
                reach[node] = low, high
        elif _is_passed(node) and (reached := [reach[operand] for operand in node.operands if operand in reach]):
            reach[node] = min(low for low, _ in reached), max(high for _, high in reached)

    def separate(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
        if (value := apart.get(node)) is None:
            return None
        name = "stablehlo.optimization_barrier"
        stored = build.add(Node(Kind.OPAQUE, (new(value),), value.type, detail=name, effect=Effect.BARRIER))
        return build.copy(node, [stored if operand is value else new(operand) for operand in node.operands])

    return rebuild(graph, separate) if apart else graph


def _is_passed(node: Node) -> bool:
    return node.kind in _MOVES or is_op(node, "negate", "real", "imag", "complex")


def _changed_regions(graph: Graph, known: Known) -> dict[Node, tuple[Graph, ...]]:
    rewritten = {
        op: tuple(keep_factors_apart(region, _known_in(op, region, known)) for region in op.regions)
        for op in graph.nodes
    }
    return {op: regions for op, regions in rewritten.items() if regions != op.regions}


def _known_in(op: Node, region: Graph, known: Known) -> Known:
    """XLA sinks constants into the loops and branches that read them."""
    captured = dict(zip(region.parameters[::-1][: region.captures], op.operands[::-1], strict=False))
    given = invariants(op, region) if op.kind is Kind.WHILE else captured
    return {**known, **{inner: known.get(outer, outer) for inner, outer in given.items()}}


def _scaled(node: Node, known: Known) -> tuple[Node, float] | None:
    """The array that a scalar multiplies, and by how many octaves. An unknown scalar counts for none."""
    ways = [(way.value, octaves) for way in products(node) if (octaves := _octaves(way, known)) is not None]
    return max(ways, key=lambda way: abs(way[1]), default=None)


def _octaves(product: Product, known: Known) -> float | None:
    if (scalar := scalar_of(known.get(product.factor, product.factor))) is None:
        return None
    while is_op(scalar := known.get(scalar, scalar), "convert"):
        scalar = scalar.operands[0]
    size = abs(value_of(scalar, known) or 1)
    return (log2(size) if size < inf else 0) * (-1 if product.op == "divide" else 1)
