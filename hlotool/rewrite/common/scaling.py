"""Recognises products: a complex array times a real one, and any array times a scalar."""

from dataclasses import dataclass

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, ValueType, names, rebuild
from hlotool.ir.constants import value_of
from hlotool.rewrite.common.context import Context
from hlotool.rewrite.common.ops import is_op, is_zero, scalar_of
from hlotool.rewrite.common.pass_type import helper

MODERATE = 2.0**40  # 1 / n is within it for any array that fits in memory
_PRODUCTS = {
    "stablehlo.multiply": "multiply",
    "stablehlo.divide": "divide",
    names.MASK: "mask",
    **{name: op.removeprefix("stablehlo.") for name, op in names.SCALINGS.items()},
}


@helper("join scalings")
def join_scalings(graph: Graph, context: Context) -> Graph:
    """Makes one op of a complex array times a real one."""
    # JAX spells `z * r` as complex(real(z) * r, imag(z) * r). As one node it is seen to be linear in z.
    spans = Spans(graph)

    def join(build: Builder, node: Node, new: New) -> Node | None:
        for real in products(node.operands[0]):
            for imaginary in products(node.operands[1]):
                if (
                    (real.op, real.factor) == (imaginary.op, imaginary.factor)
                    and is_op(real.value, "real")
                    and is_op(imaginary.value, "imag")
                    and real.value.operands == imaginary.value.operands
                    and real.value.operands[0].type.is_complex
                    and spans.together(real.value, node)
                    and spans.together(imaginary.value, node)
                ):
                    joined = build.product(real.op, new(real.value.operands[0]), new(real.factor))
                    if real.op == "divide":  # its operands keep their ports
                        joined.written_folds = node.operands[0].written_folds
                    return joined
        return None

    return rebuild(graph, join, (node for node in graph.nodes if is_op(node, "complex")))


@helper("drop added zeros", exact=False)
def drop_added_zeros(graph: Graph, context: Context) -> Graph:
    """Removes the zero that Python's sum starts from."""
    # Python's `sum` starts from 0, which JAX adds to a complex z as complex(0 + real(z), imag(z)).
    spans = Spans(graph)

    def drop(build: Builder, node: Node, new: New) -> Node | None:
        if not (is_op(node, "complex") and is_op(node.operands[0], "add") and is_op(node.operands[1], "imag")):
            return None
        total, imaginary = node.operands
        for real, zero in (total.operands, total.operands[::-1]):
            same = is_op(real, "real") and real.operands == imaginary.operands and real.operands[0].type == node.type
            if same and is_zero(zero) and spans.together(real, node) and spans.together(imaginary, node):
                return new(real.operands[0])
        return None

    return rebuild(graph, drop)


@dataclass(frozen=True)
class Product:
    op: str  # multiply, divide or mask
    value: Node
    factor: Node


def products(node: Node) -> list[Product]:
    """The ways to read a node as linear in one operand."""
    if node.kind is not Kind.POINTWISE or node.attributes or node.name not in _PRODUCTS or not node.type.is_inexact:
        return []
    left, right = node.operands
    ways = [Product(_PRODUCTS[node.name], left, right)]
    return [*ways, Product("multiply", right, left)] if node.name == "stablehlo.multiply" else ways


@dataclass(frozen=True)
class Scale:
    """Multiplication or division by a scalar."""

    op: str
    scalar: Node

    def fits(self, value_type: ValueType) -> bool:
        return self.scalar.type.element in (value_type.element, value_type.real_element)

    @property
    def is_real(self) -> bool:
        """JAX spells the factor of norm="ortho" as a complex number."""
        if not self.scalar.type.is_complex:
            return True
        value = value_of(self.scalar)
        return value is not None and value.imag == 0

    @property
    def is_moderate(self) -> bool:
        """Whether it is a known factor, too near 1 to be what keeps a transform within the range of its type."""
        value = value_of(self.scalar)
        return value is not None and 1 / MODERATE <= abs(value) <= MODERATE

    @property
    def is_extreme(self) -> bool:
        return not self.is_moderate and value_of(self.scalar) is not None

    def apply(self, build: Builder, x: Node, new: New) -> Node:
        """A factor that `is_real` may also be applied to a real array."""
        scalar = new(self.scalar)
        if scalar.type.is_complex and not x.type.is_complex:
            scalar = build.real(scalar)
        return build.product(self.op, x, build.broadcast(scalar, x.shape, ()))


def as_scaled(node: Node) -> tuple[Node, Scale] | None:
    for product in products(node):
        if product.op != "mask" and (scalar := scalar_of(product.factor)) is not None:
            return product.value, Scale(product.op, scalar)
    return None
