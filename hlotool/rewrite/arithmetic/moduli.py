"""Computes `abs(z) ** 2` as a sum of two squares, and its gradient with no division.

The modulus is guarded against overflow, but its square overflows where the two squares do.
"""

from collections.abc import Iterator

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, constants, rebuild
from hlotool.rewrite.common import Context, is_op, is_wide, is_zero, rewrite
from hlotool.rewrite.common.ops import number_of

_LONGEST_PRODUCT = 4  # multiplications between a modulus and the direction that it cancels


@rewrite("squared modulus", suits="smallest_respelled_bytes")
def square_moduli(graph: Graph, context: Context) -> Graph:
    """Computes abs(z) ** 2 and its gradient with no root and no division."""
    large = [
        node
        for node in graph.nodes
        if node.kind is Kind.POINTWISE and is_wide(node) and context.target.is_worth_respelling(node.type.bytes)
    ]
    if not (moduli := {node: parts for node in large if (parts := _parts_of_modulus(node))}):
        return graph
    spans = Spans(graph)

    def simplify(build: Builder, node: Node, new: New) -> Node | None:
        if (modulus := _squared(node)) in moduli and spans.together(modulus, node):
            context.fire("the square of a modulus takes no root", node)
            z, *others = map(new, moduli[modulus])
            parts = (z, *others) if others else (build.real(z), build.pointwise("imag", z, element=node.type.element))
            return build.pointwise("add", *(build.pointwise("multiply", part, part) for part in parts))
        for direction, factor in (node.operands, node.operands[::-1]) if is_op(node, "multiply") else ():
            for modulus, numerator in _as_direction(direction, moduli):
                if spans.together(modulus, node) and (factors := _other_factors(_as_real(factor), modulus)):
                    context.fire("a modulus cancels the one that its gradient divides by", node)
                    product = new(numerator)
                    for other in factors:
                        product = build.product("multiply", product, new(other))
                    return product
        return None

    return rebuild(graph, simplify, large)


def _squared(node: Node) -> Node | None:
    is_square = is_op(node, "square") or (is_op(node, "multiply") and node.operands[0] is node.operands[1])
    return node.operands[0] if is_square or (is_op(node, "power") and number_of(node.operands[1]) == 2) else None


def _as_real(node: Node) -> Node:
    """The real array that it widens, or else itself."""
    widens = is_op(node, "convert") and node.operands[0].type.element == node.type.real_element
    return node.operands[0] if widens or (is_op(node, "complex") and is_zero(node.operands[1])) else node


def _parts_of_modulus(node: Node) -> tuple[Node, ...] | None:
    """A complex array, or its two parts. Newer JAX spells the op out: select(infinite, inf, root(a·s, b·s) / s)."""
    if is_op(node, "abs") and node.operands[0].type.is_complex:
        return node.operands
    if not (
        is_op(node, "select") and number_of(node.operands[1]) == float("inf") and is_op(node.operands[2], "multiply")
    ):
        return None
    test, _, finite = node.operands
    for root, up in (finite.operands, finite.operands[::-1]):
        scaled = _under_root(root)
        unscaled = (next((part for part, down in _ways(term) if _are_reciprocal(up, down)), None) for term in scaled)
        if len(parts := tuple(filter(None, unscaled))) == 2 and _implies_infinity(test, parts):
            return parts
    return None


def _under_root(root: Node) -> list[Node]:
    """The terms whose squares it sums."""
    total = root.operands[0] if is_op(root, "sqrt") else root
    terms = [_squared(term) for term in total.operands] if total is not root and is_op(total, "add") else []
    return [term for term in terms if term]


def _ways(product: Node) -> list[tuple[Node, ...]]:
    return [product.operands, product.operands[::-1]] if is_op(product, "multiply") else []


def _are_reciprocal(first: Node, second: Node) -> bool:
    if is_op(first, "select") and is_op(second, "select") and first.operands[0] is second.operands[0]:
        return all(map(_are_reciprocal, first.operands[1:], second.operands[1:]))
    factor = number_of(first) or 0
    return factor.real > 0 and factor * (number_of(second) or 0) == 1


def _implies_infinity(test: Node, parts: tuple[Node, ...]) -> bool:
    """Whether it holds only where one of them is infinite."""
    if is_op(test, "or", "and"):
        return (all if is_op(test, "or") else any)(_implies_infinity(side, parts) for side in test.operands)
    if constants.comparison_of(test) != "EQ":
        return False
    size, bound = test.operands
    return is_op(size, "abs") and size.operands[0] in parts and number_of(bound) == float("inf")


def _as_direction(node: Node, moduli: dict[Node, tuple[Node, ...]]) -> Iterator[tuple[Node, Node]]:
    """A modulus and a numerator, if it is their quotient wherever the modulus is finite and not zero."""
    quotient = node.operands[1] if is_op(node, "divide") else node
    if not is_op(quotient, "select") or constants.comparison_of(test := quotient.operands[0]) != "EQ":
        return
    (modulus, zero), (_, at_zero, elsewhere) = map(_as_real, test.operands), quotient.operands
    if modulus not in moduli or not is_zero(zero):
        return
    parts = moduli[modulus]
    if quotient is not node:  # z / where(|z| == 0, 1, |z|)
        if (
            _as_real(elsewhere) is modulus
            and number_of(at_zero) == 1
            and _is_conjugate_or_same(node.operands[0], parts)
        ):
            yield modulus, node.operands[0]
        return
    if is_op(elsewhere, "select") and _implies_infinity(elsewhere.operands[0], parts):
        elsewhere = elsewhere.operands[2]
    if len(parts) == 2 and is_zero(at_zero) and is_op(elsewhere, "divide"):
        scaled, root = elsewhere.operands
        if root in modulus.operands[2].operands and scaled in (terms := _under_root(root)):
            yield modulus, parts[terms.index(scaled)]


def _is_conjugate_or_same(node: Node, parts: tuple[Node, ...]) -> bool:
    if not is_op(node, "complex"):
        return (node,) == parts or (is_op(node, "conj") and node.operands == parts)
    real, negated = node.operands
    imaginary = negated.operands[0] if is_op(negated, "negate") else negated
    return is_op(real, "real") and is_op(imaginary, "imag") and real.operands == imaginary.operands == parts


def _other_factors(product: Node, factor: Node, depth: int = _LONGEST_PRODUCT) -> list[Node] | None:
    """Innermost first, or None if it has no such factor."""
    if product is factor:
        return []
    for inner, other in _ways(product) if depth else ():
        if (others := _other_factors(inner, factor, depth - 1)) is not None:
            return [*others, other]
    return None
