"""Stops the folds of XLA's algebraic simplifier that a rewrite has exposed, where they could overflow.

XLA folds (x / a) / b into x / (a * b), and (x * a) * b into x * (a * b) for constants. Removing a loop, an FFT or an
exchange can line up dozens of such ops, whose product leaves the range of the type. So this runs after all rewrites,
and puts a barrier wherever the program as written would not have folded alike.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import inf, log2

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild
from hlotool.ir.constants import value_of
from hlotool.ir.table import entry_of
from hlotool.ir.walks import computed_from, dependents, map_regions
from hlotool.rewrite.common.chains import chain_before
from hlotool.rewrite.common.context import Context
from hlotool.rewrite.common.ops import is_op, is_zero, of_kind, scalar_of
from hlotool.rewrite.common.pass_type import helper
from hlotool.rewrite.common.scaling import MODERATE, Product, products
from hlotool.rewrite.loops.trips import given_to

_OCTAVES = {"f64": 1000, "f32": 120, "bf16": 120, "f16": 14}  # on either side of 1
QUOTIENT, _TABLE = "quotient", "product with an unknown constant"

Known = Mapping[Node, Node]  # parameters whose value an enclosing block gives
Edge = tuple[Node, Node]  # an op, and its operand


@dataclass(frozen=True)
class _Constants:
    known: Known
    fixed: set[Node]  # values that XLA can compute while it compiles
    tables: set[Node]  # those of them that it stores as arrays


@dataclass(frozen=True)
class _Source:
    """A value that XLA may see as the result of an op that folds."""

    past: frozenset[str] = frozenset()  # the kinds of copying op, such as views and slices, since that op
    octaves: float = 0  # log2 of the product of constant scalars since then. They block the fold unless it is 0


@helper("note written folds", whole=True)
def note_written_folds(graph: Graph, context: Context) -> Graph:
    """Records which factors XLA would fold in the program as written."""
    return _noted(graph, _Constants({}, set(), set()))


@helper("keep factors apart", whole=True)
def keep_factors_apart(graph: Graph, context: Context) -> Graph:
    """Stops XLA from folding factors whose product could overflow."""
    return _separated(graph, _Constants({}, set(), set()))


def _noted(graph: Graph, outer: _Constants) -> Graph:
    """Runs before all rewrites. `jax.jit` makes these folds too, so they need no barrier."""
    scope = _scope_of(graph, outer)
    found: dict[Node, list[tuple[int, str, frozenset[str]]]] = {}
    for node, port, fold, past in _folds(graph, scope):
        found.setdefault(node, []).append((port, fold, past))

    def note(build: Builder, node: Node, new: New) -> Node | None:
        regions = tuple(_noted(region, _scope_in(node, region, scope)) for region in node.regions)
        if node not in found and regions == node.regions:
            return None
        operands = tuple(map(new, node.operands))
        return build.add(replace(node, operands=operands, regions=regions, written_folds=tuple(found.get(node, ()))))

    return rebuild(graph, note)


def _separated(graph: Graph, outer: _Constants) -> Graph:
    scope = _scope_of(graph, outer)
    if (inner := map_regions(graph, lambda op, region: _separated(region, _scope_in(op, region, scope)))) is not graph:
        graph, scope = inner, _scope_of(inner, outer)
    apart = {*_exposed_folds(graph, scope), *_extreme_scales(graph, scope.known), *_extreme_offsets(graph, scope.known)}

    def separate(build: Builder, node: Node, new: New) -> Node:
        return build.copy(node, [build.barrier(new(x)) if (node, x) in apart else new(x) for x in node.operands])

    return rebuild(graph, separate, (node for node, _ in apart)) if apart else graph


def _exposed_folds(graph: Graph, scope: _Constants) -> Iterator[Edge]:
    """Folds that are new, or that a copy blocked in the program as written and no longer does."""
    for node, port, fold, past in _folds(graph, scope):
        if not any(written[:2] == (port, fold) and written[2] <= past for written in node.written_folds):
            yield node, node.operands[port]


def _folds(graph: Graph, scope: _Constants) -> Iterator[tuple[Node, int, str, frozenset[str]]]:
    """Each op that XLA might fold with an operand whose magnitude is unknown, with the port and the kind of fold."""
    sources: dict[str, dict[Node, _Source]] = {QUOTIENT: {}, _TABLE: {}}
    for node in graph.nodes:
        ways = products(node)
        tabled = [way for way in ways if _is_unknown_constant(way.factor, scope) and way.value not in scope.fixed]
        divides = bool(ways) and ways[0].op == "divide" and not _is_literal(ways[0].factor)
        joins_tables = len(ways) == 2 and all(operand in sources[_TABLE] for operand in node.operands)
        for fold, folds, starts in ((QUOTIENT, divides, divides), (_TABLE, tabled or joins_tables, tabled)):
            for port, operand in enumerate(node.operands if folds else ()):
                if (source := sources[fold].get(operand)) and abs(source.octaves) < 1e-3:
                    yield node, port, fold, source.past
            if source := _Source() if starts else _carried(node, sources[fold], scope.known):
                sources[fold][node] = source


def _carried(node: Node, sources: dict[Node, _Source], known: Known) -> _Source | None:
    """Through an op that XLA may move aside or remove."""
    if not (reached := [sources[operand] for operand in node.operands if operand in sources]):
        return None
    past = frozenset.intersection(*(source.past for source in reached))
    octaves = min((source.octaves for source in reached), key=abs)
    if entry_of(node).copies:
        return _Source(past | {"view" if node.is_view else node.kind}, octaves)
    adds_zero = is_op(node, "add", "subtract") and any(map(is_zero, node.operands))
    if is_passed(node) or is_op(node, "convert") or adds_zero:
        return _Source(past, octaves)
    scaled = (way for way in products(node) if way.value in sources and _constant(way.factor, known))
    if way := next(scaled, None):
        return _Source(past, octaves + (_octaves(way, known) or 0))
    return None


def _extreme_scales(graph: Graph, known: Known) -> Iterator[Edge]:
    # For a value just multiplied by constants, the least and the most octaves that the last few of them add up to.
    reach: dict[Node, tuple[float, float]] = {}
    for node in graph.nodes:
        for way in products(node):
            # XLA moves a constant onto a broadcast factor, whose magnitude is unknown.
            is_broadcast = way.factor.kind is Kind.BROADCAST and _constant(way.factor, known) is None
            if is_broadcast and max(map(abs, reach.get(way.value, (0,)))) > log2(MODERATE):
                yield node, way.value
        if scaled := _scaled(node, known):
            value, octaves = scaled
            low, high = reach.get(value, (0, 0))
            low, high = min(low, 0) + octaves, max(high, 0) + octaves
            if octaves and value in reach and max(-low, high) > _OCTAVES.get(node.type.real_element, inf):
                yield node, value
                low, high = octaves, octaves
            if octaves or value in reach:
                reach[node] = low, high
        elif is_passed(node) and (reached := [reach[operand] for operand in node.operands if operand in reach]):
            reach[node] = min(low for low, _ in reached), max(high for _, high in reached)


def _extreme_offsets(graph: Graph, known: Known) -> Iterator[Edge]:
    """XLA also folds (x + a) + b into x + (a + b) for constants."""
    added: dict[Node, complex] = {}
    for node in graph.nodes:
        if is_op(node, "add", "subtract") and node.type.is_inexact:
            signed = list(zip(node.operands, (1, -1 if is_op(node, "subtract") else 1), strict=True))
            for (value, sign), (offset, offset_sign) in (signed, signed[::-1]):
                if term := offset_sign * (_constant(offset, known) or 0):
                    added[node] = sign * added.get(value, 0) + term
                    if value in added and log2(abs(added[node]) or 1) > _OCTAVES.get(node.type.real_element, inf):
                        yield node, value
                        added[node] = term
        elif is_passed(node) and (reached := [added[operand] for operand in node.operands if operand in added]):
            added[node] = max(reached, key=abs) * (-1 if is_op(node, "negate") else 1)


def is_passed(node: Node) -> bool:
    """Whether XLA may see through it."""
    return entry_of(node).copies or is_op(node, "negate", "real", "imag", "complex")


def _is_unknown_constant(factor: Node, scope: _Constants) -> bool:
    """XLA knows its values and hlotool does not: an array, or a scalar that cannot be read or evaluated here."""
    if factor not in scope.fixed:
        return False
    is_scalar = scalar_of(scope.known.get(factor, factor)) is not None
    return _constant(factor, scope.known) is None if is_scalar else factor in scope.tables


def _is_literal(divisor: Node) -> bool:
    """XLA multiplies by the reciprocal of such a divisor."""
    return chain_before(divisor, lambda node: node.kind is Kind.BROADCAST)[0].kind is Kind.CONSTANT


def _scope_of(graph: Graph, outer: _Constants) -> _Constants:
    """Extends what is known of a block's parameters to its ops."""
    literals = of_kind(graph, Kind.CONSTANT)
    fixed = computed_from(graph.nodes, [*outer.fixed, *literals], lambda op: op.operands and not op.regions)
    tables = [*outer.tables, *(literal for literal in literals if literal.shape)]
    arrays = (op for op in graph.nodes if op in fixed and op.shape and op.kind is not Kind.BROADCAST)
    return _Constants(outer.known, fixed, dependents(arrays, tables))


def _scope_in(op: Node, region: Graph, scope: _Constants) -> _Constants:
    """XLA sinks constants into the loops, branches and manual regions that read them."""
    given = given_to(op, region)
    same = {inner: outer for inner, outer in given.items() if inner.type == outer.type}  # a block is not its array
    return _Constants(
        {**scope.known, **{inner: scope.known.get(outer, outer) for inner, outer in same.items()}},
        {inner for inner, outer in given.items() if outer in scope.fixed},
        {inner for inner, outer in given.items() if outer in scope.tables},
    )


def _scaled(node: Node, known: Known) -> tuple[Node, float] | None:
    """The array that a scalar multiplies, and by how many octaves. An unknown scalar counts for none."""
    ways = [(way.value, octaves) for way in products(node) if (octaves := _octaves(way, known)) is not None]
    return max(ways, key=lambda way: abs(way[1]), default=None)


def _octaves(product: Product, known: Known) -> float | None:
    if scalar_of(known.get(product.factor, product.factor)) is None:
        return None
    size = abs(_constant(product.factor, known) or 1)
    return (log2(size) if size < inf else 0) * (-1 if product.op == "divide" else 1)


def _constant(node: Node, known: Known) -> complex | None:
    """The number that an array repeats, if it is known."""
    if (scalar := scalar_of(known.get(node, node))) is None:
        return None
    while is_op(scalar := known.get(scalar, scalar), "convert"):
        scalar = scalar.operands[0]
    return value_of(scalar, known)
