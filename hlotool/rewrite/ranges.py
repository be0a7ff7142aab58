"""XLA may fold (x * a) * b into x * (a * b). So constant factors may meet only if their product is in range."""

from collections.abc import Iterable, Mapping
from math import inf, log2

from hlotool.ir.graph import Kind, Node
from hlotool.ir.types import ValueType
from hlotool.rewrite.factors import value_of
from hlotool.rewrite.loops import invariants
from hlotool.rewrite.ops import is_op, scalar_of
from hlotool.rewrite.scaling import as_scaled, join_scalings, products

_OCTAVES = {"f64": 1000, "f32": 120, "bf16": 120, "f16": 14}  # on either side of 1
_FARTHEST = 64  # ops from a transform


def factors_may_meet(first: Node, between: Iterable[Node], last: Node, users: Mapping[Node, list[Node | None]]) -> bool:
    """Of the scalar factors before one FFT, after another, and between the two."""
    ops, before, after = list(between), first.operands[0], [last]
    for _ in range(_FARTHEST):
        if not _is_passed(before):
            break
        ops.append(before)
        before = scaled[0] if (scaled := as_scaled(before)) else before.operands[0]
    for node in after:
        if len(after) < _FARTHEST:
            after += (user for user in users[node] if user and _is_passed(user))
    return sum(_octaves(scaled[1].scalar) for scaled in map(as_scaled, ops + after) if scaled) <= _range(first.type)


def most_trips_in_range(loop: Node) -> float:
    """How many trips may be joined, where a carry is only ever multiplied."""
    body = join_scalings(loop.regions[1])
    fixed = invariants(loop, body)
    gains = {carry: 0.0 for carry in body.parameters if carry not in fixed}
    for node in body.nodes:
        if (products(node) or _is_passed(node)) and any(operand in gains for operand in node.operands):
            factors = (scalar_of(fixed.get(operand, operand)) for operand in node.operands if operand not in gains)
            gains[node] = sum(gains.get(x, 0) for x in node.operands) + sum(_octaves(x, fixed) for x in factors)
    return min((_range(result.type) // gains[result] for result in body.results if gains.get(result)), default=inf)


def _is_passed(node: Node) -> bool:
    return node.is_view or node.kind is Kind.ROLL or is_op(node, "negate") or as_scaled(node) is not None


def _octaves(scalar: Node | None, bound: Mapping[Node, Node] | None = None) -> float:
    size = abs((scalar and value_of(scalar, bound)) or 1)
    return abs(log2(size)) if 0 < size < inf else 0


def _range(value_type: ValueType) -> int:
    return _OCTAVES.get(value_type.real_element, 0)
