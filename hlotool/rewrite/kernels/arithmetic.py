"""Spells pointwise ops as a kernel's, which work on real numbers."""

from collections.abc import Sequence, Set

from hlotool.ir import Kind, Node, constants, names, table, walks
from hlotool.kernels.description import ELEMENT_BYTES
from hlotool.kernels.scalars import SCALARS
from hlotool.rewrite.common.ops import number_of
from hlotool.rewrite.kernels import complex_ops
from hlotool.rewrite.kernels.op_list import OpList, Parts

WIDE = SCALARS["add"].elements
_HALVES = ("f16", "bf16")
_ON_PARTS = frozenset({"add", "subtract", "negate", "select"})
_ON_COMPLEX = {
    "multiply": complex_ops.product,
    "divide": complex_ops.quotient,
    "square": complex_ops.square,
    "exponential": complex_ops.exponential,
    "abs": complex_ops.modulus,
}
_ON_INEXACT = frozenset({"real", "imag", "complex", "conj", "square", "scale_up", "scale_down", "mask"})
_COMPOSED = {"rsqrt": ("sqrt",), "logistic": ("exponential",)}
_SIMPLIFIED_POWERS = (0, 1, 2, 3, -1, 0.5, -0.5)  # XLA has cheaper ops for these


def can_hold(node: Node) -> bool:
    return node.type.real_element in ELEMENT_BYTES


def can_spell(node: Node, functions: Set[str]) -> bool:
    """`functions` are those of the back end's library."""
    if node.kind is not Kind.POINTWISE or node.stays_with_xla or not all(map(can_hold, (node, *node.operands))):
        return False
    op, source = _op(node), node.operands[-1].type
    if op == "compare":
        return source.element in WIDE and "TOTALORDER" not in str(node.attributes)
    if node.attributes or not _library_needs(node) <= functions:
        return False
    if op == "convert":
        return _can_convert(node)
    if source.real_element not in WIDE | {"i1"} or (
        op == "power" and number_of(node.operands[1]) in _SIMPLIFIED_POWERS
    ):
        return False
    if op in _ON_INEXACT:
        return source.is_inexact
    if source.is_complex:
        return op in _ON_PARTS or op in _ON_COMPLEX
    return all(name in SCALARS and source.element in SCALARS[name].elements for name in _COMPOSED.get(op, (op,)))


def calls_library(node: Node) -> bool:
    return node.kind is Kind.POINTWISE and bool(_library_needs(node))


def is_rounding(node: Node) -> bool:
    """To a float of 16 bits."""
    return node.name == "stablehlo.convert" and node.type.element in _HALVES and node.operands[0].type.element == "f32"


def _library_needs(node: Node) -> set[str]:
    op = _op(node)
    used = (op, "sine", "cosine") if op == "exponential" and node.type.is_complex else _COMPOSED.get(op, (op,))
    return {SCALARS[name].library for name in used if name in SCALARS} - {""}


def _can_convert(node: Node) -> bool:
    (source,), element = node.operands, node.type.real_element
    if source.type.element not in _HALVES:
        return element not in (*_HALVES, "i1")
    # XLA computes such values with more bits, and skips their rounding unless they are stored.
    copied = walks.reachable(source, lambda x: x.operands[: len(x.operands) if table.entry_of(x).copies else 0])
    is_stored = all(table.entry_of(x).copies or x.kind in (Kind.PARAMETER, Kind.CONSTANT) for x in copied)
    return is_stored and element in ("f32", "f64")


def _op(node: Node) -> str:
    return node.name.partition(".")[2]


def product(ops: OpList, left: Parts, right: Parts) -> Parts:
    return complex_ops.product(ops, *left, *right) if len(left) == 2 else (ops("multiply", *left, *right),)


def spelled(ops: OpList, node: Node, operands: Sequence[Parts]) -> Parts:
    op, first, element = _op(node), operands[0], node.type.real_element
    if direction := constants.comparison_of(node):
        return (ops(direction, *first, *operands[1], element="i1"),)
    if op in ("convert", "real", "imag"):
        parts = [ops.converted(part, element) for part in first]
        return (*parts, ops.constant(0, element))[op == "imag" :][: 1 + node.type.is_complex]
    if op == "complex":
        return (*first, *operands[1])
    if op == "conj":
        return (first[0], *(ops("negate", part) for part in first[1:]))
    if op == "select":
        return ops.select(first[0], *operands[1:])
    if op == "mask":
        (mask,), zero = operands[1], ops.constant(0, element)
        products = tuple(ops("multiply", part, mask) for part in first)
        return ops.select(ops("NE", mask, zero, element="i1"), products, (zero,) * len(first))
    if node.name in names.SCALINGS:
        return tuple(ops(names.SCALINGS[node.name].partition(".")[2], part, *operands[1]) for part in first)
    if len(first) == 2 and op in _ON_COMPLEX:
        return _ON_COMPLEX[op](ops, *(part for operand in operands for part in operand))  # type: ignore[operator]
    if op == "square":
        return product(ops, first, first)
    if op in _COMPOSED:
        one = ops.constant(1, element)
        below = ops("sqrt", *first) if op == "rsqrt" else ops("add", one, ops("exponential", ops("negate", *first)))
        return (ops("divide", one, below),)
    return tuple(ops(op, *parts) for parts in zip(*operands, strict=True))
