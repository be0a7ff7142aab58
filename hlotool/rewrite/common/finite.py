"""Follows the folds of XLA's simplifier that decide whether a result is finite.

XLA does not simplify what a kernel takes from it, nor ops that a rewrite has moved apart.
docs/design.md lists the rules.
"""

from collections.abc import Set
from dataclasses import replace
from math import inf, log2

import numpy as np

from hlotool.ir import Builder, Graph, Kind, New, Node, ValueType, constants, names, rebuild
from hlotool.ir.table import entry_of
from hlotool.ir.walks import map_regions, reachable
from hlotool.kernels.description import DTYPES
from hlotool.rewrite.common.context import Context
from hlotool.rewrite.common.ops import is_op, is_wide, is_zero, number_of
from hlotool.rewrite.common.overflow import QUOTIENT, is_passed
from hlotool.rewrite.common.pass_type import helper
from hlotool.rewrite.common.scaling import MODERATE, Product, join_scalings, products
from hlotool.rewrite.common.views import seen_through
from hlotool.rewrite.loops.trips import given_to

_CARRYING_MASKS = names.ANNOTATIONS | {
    f"stablehlo.{name}" for name in ("convert", "reshape", "transpose", "broadcast_in_dim", "slice")
}
_FOLDED_INTO = {"log": ("exponential", "power"), "power": ("exponential", "power"), "rsqrt": ("power", "divide")}


@helper("guard masks", whole=True)
def guard_masks(graph: Graph, context: Context) -> Graph:
    """Makes a product with a converted boolean zero wherever that is false."""
    return _guarded(graph, frozenset())


def _guarded(graph: Graph, given: Set[Node]) -> Graph:
    """`given` are the parameters that hold masks."""
    masks = _masks(graph, given)

    def in_region(op: Node, region: Graph) -> Graph:
        return _guarded(region, {inner for inner, outer in given_to(op, region).items() if outer in masks})

    if (inner := map_regions(graph, in_region)) is not graph:
        graph, masks = inner, _masks(inner, given)
    if not masks:
        return graph
    signed = _with_signed_zeros(graph)

    def guard(build: Builder, node: Node, new: New) -> Node | None:
        if not (node.type.is_inexact and (is_op(node, "multiply", "divide") or _is_inner_product(node))):
            return None
        for port, mask in enumerate(node.operands[: 1 if is_op(node, "divide") else 2]):
            other = node.operands[1 - port]
            if mask not in masks or other in masks or 0 < abs(number_of(other) or 0) < inf:
                continue
            if node.kind is Kind.DOT:
                order = {pair[1 - port]: pair[port] for pair in (*node.dot_axes.batch, *node.dot_axes.contracted)}
                aligned = build.transpose(new(mask), [order[axis] for axis in sorted(order)])
                return build.copy(node, [_masked(build, new(other), aligned), new(mask)][:: 1 if port else -1])
            if node in signed and _repeats(mask) and not _repeats(other):
                continue  # XLA multiplies here, which gives a zero the other factor's sign
            if is_op(node, "divide"):
                return _masked(build, build.pointwise("divide", build.full(1, other.type), new(other)), new(mask))
            return _masked(build, new(other), new(mask))
        return None

    return rebuild(graph, guard, (node for node in graph.nodes if not masks.isdisjoint(node.operands)))


def _masked(build: Builder, x: Node, mask: Node) -> Node:
    return build.product("mask", x, build.real(mask) if mask.type.is_complex else mask)


def _masks(graph: Graph, given: Set[Node]) -> set[Node]:
    """Numbers that were booleans, however they have been copied or converted since."""
    found = set(given)
    for node in graph.nodes:
        if (node.name == "stablehlo.convert" and node.operands[0].type.element == "i1" != node.type.element) or (
            not found.isdisjoint(node.operands) and _copies_masks(node, found)
        ):
            found.add(node)
    return found


def _copies_masks(node: Node, masks: Set[Node]) -> bool:
    if node.kind is Kind.READ_WINDOW or node.name in _CARRYING_MASKS or is_op(node, "real"):
        return node.operands[0] in masks
    return entry_of(node).copies and all(x in masks or number_of(x) in (0, 1) or is_zero(x) for x in node.operands)


def _is_inner_product(node: Node) -> bool:
    """XLA writes a dot with no free axis as a product and a sum."""
    if node.kind is not Kind.DOT:
        return False
    left, right = (operand.type for operand in node.operands)
    paired = len(node.dot_axes.batch) + len(node.dot_axes.contracted)
    return left.element == right.element and len(left.shape) == len(right.shape) == paired


def _repeats(node: Node) -> bool:
    while node.is_view or is_op(node, "real", "imag"):
        node = node.operands[0]
    return node.kind is Kind.BROADCAST


def _with_signed_zeros(graph: Graph) -> set[Node]:
    """Values whose zeros may reach an op that tells -0 from 0."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        has_cut = node.type.is_complex and is_op(node, "log", "sqrt", "rsqrt", "power")
        keeps_zeros = is_passed(node) or is_op(node, "multiply", "divide", "convert", "conj")
        if has_cut or is_op(node, "atan2", "bitcast_convert") or (node in found and keeps_zeros):
            found.update(node.operands)
    return found


@helper("fold before kernels", exact=False, needs=[Kind.FFT], suits="smallest_kernel_bytes")
def fold_before_kernels(graph: Graph, context: Context) -> Graph:
    """Joins constant factors, and leaves to XLA the other ops that it may fold."""
    return with_folds_of_xla(graph, context) if context.has_kernels else graph


def with_folds_of_xla(graph: Graph, context: Context) -> Graph:
    graph = rebuild(join_scalings.rewrite(graph, context), _folded)
    kept = {op for node in graph.nodes for op in _folded_by_xla(node)}

    def keep(build: Builder, node: Node, new: New) -> Node:
        return build.add(replace(node, operands=tuple(map(new, node.operands)), stays_with_xla=True))

    return rebuild(graph, keep, kept)


def _folded(build: Builder, node: Node, new: New) -> Node | None:
    if not is_wide(node):
        return None
    for way in products(node):
        if node.type.is_complex and way.factor.type.is_complex and _scale(way) == 1:
            return new(way.value)  # its zero imaginary part would spread an infinity to the other part
        if node.type.is_complex and way.op == "divide" and _is_normal(scale := _scale(way), node) and not scale.imag:
            real = node.type.real_element  # XLA multiplies by a constant's reciprocal too
            return build.product("multiply", new(way.value), build.full(scale.real, ValueType(node.shape, real)))
        for inner in products(new(way.value)):
            if inner.factor.type == way.factor.type and _is_normal(both := _scale(inner) * _scale(way), node):
                return build.product("multiply", inner.value, build.full(both, way.factor.type))
    return None


def _scale(way: Product) -> complex:
    """The constant that it multiplies by, or 0 if there is none."""
    value = 0 if way.op == "mask" else number_of(way.factor) or 0
    return 1 / value if value and way.op == "divide" else value


def _is_offset(node: Node) -> bool:
    return is_op(node, "add", "subtract") and node.type.is_inexact and any(map(number_of, node.operands))


def _is_table(node: Node) -> bool:
    return node.kind is Kind.CONSTANT and bool(node.shape)


def _may_overflow(way: Product) -> bool:
    """Whether its factor is a constant that takes moderate values out of range."""
    if _is_table(way.factor):
        return (values := constants.literal(way.factor)) is None or not np.abs(values).max(initial=0) <= MODERATE
    return bool(scale := _scale(way)) and abs(log2(abs(scale))) > log2(MODERATE)


def _is_normal(value: complex, like: Node) -> bool:
    limits = np.finfo(DTYPES[like.type.real_element])
    return float(limits.tiny) <= abs(value) <= float(limits.max)


def _folded_functions(node: Node) -> list[Node]:
    """The operands that XLA cancels or merges with it, as in log(exp(x)) and exp(x) * exp(y)."""
    operands = [seen_through(operand)[0] for operand in node.operands] if node.kind is Kind.POINTWISE else []
    if is_op(node, "multiply"):
        return operands if any(all(is_op(x, op) for x in operands) for op in ("exponential", "sqrt", "rsqrt")) else []
    if is_op(node, "sqrt"):
        return [x for x in operands if is_op(x, "square") or (is_op(x, "multiply") and len({*x.operands}) == 1)]
    if is_op(node, "divide") and is_op(operands[1], "exponential", "power"):
        return [x for x in operands if is_op(x, "exponential", "power")]
    inner = _FOLDED_INTO.get(node.name.partition(".")[2], ())
    return [x for x in operands[:1] if is_op(x, *inner)]


def _folded_by_xla(node: Node) -> set[Node]:
    """This op and the earlier ones that XLA may fold into it, in ways that differ by target and release."""
    found: set[Node] = set()
    for port in {port for port, fold, _ in node.written_folds if fold == QUOTIENT}:
        chain = reachable(node.operands[port], lambda op: op.operands if is_passed(op) else ())
        found.update(op for op in chain if any(way.op == "divide" for way in products(op)))
    found.update(_folded_functions(node))
    if _is_offset(node):
        found.update(filter(_is_offset, node.operands))
    for way in products(node):
        is_unknown_broadcast = way.factor.kind is Kind.BROADCAST and number_of(way.factor) is None
        if (is_unknown_broadcast or _is_table(way.factor)) and any(map(_may_overflow, products(way.value))):
            found.add(way.value)
    return found and found | {node}
