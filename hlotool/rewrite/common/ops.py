"""Small questions about nodes that several passes ask."""

from collections.abc import Hashable

from hlotool.ir import Graph, Kind, Node, backward, constants, table, walks
from hlotool.layout import Digit, digits

Cut = tuple[Node, Digit]
_TRANSCENDENTAL_FLOPS = 20  # for an element, at the least
"""A value, and where a digit that is being followed lies in it."""


def of_kind(graph: Graph, *kinds: Kind) -> list[Node]:
    return [node for node in graph.nodes if node.kind in kinds]


def is_1d_fft(node: Node, fft_type: str) -> bool:
    return node.kind is Kind.FFT and node.transform.type == fft_type and len(node.axes) == 1


def is_op(node: Node, *ops: str) -> bool:
    return node.kind is Kind.POINTWISE and not node.attributes and node.name.partition(".")[2] in ops


def is_view_or_pointwise(node: Node) -> bool:
    return node.is_view or node.kind is Kind.POINTWISE


def is_linear(node: Node) -> bool:
    return table.entry_of(node).linear


def is_own_kernel(node: Node) -> bool:
    entry = table.entry_of(node)
    return not table.is_wall(node) and (entry.sums or entry.fusion is table.Fusion.NONE)


def is_wide(node: Node) -> bool:
    """Whether it has the range and precision for its arithmetic to be regrouped."""
    return node.type.real_element in ("f32", "f64")


def scalar_of(node: Node) -> Node | None:
    """The scalar that an array repeats."""
    scalar = None if node.shape else node
    while node.is_view or node.kind is Kind.BROADCAST:
        node = node.operands[0]
        scalar = scalar if node.shape else node
    return scalar


def is_transcendental(node: Node) -> bool:
    return node.kind is Kind.POINTWISE and table.entry_of(node).flops(node) >= _TRANSCENDENTAL_FLOPS * node.type.size


def number_of(node: Node) -> complex | None:
    """The number that an array repeats, if it is known."""
    scalar = scalar_of(node)
    return None if scalar is None else constants.value_of(scalar)


def is_zero(node: Node) -> bool:
    scalar = scalar_of(node)
    while scalar is not None and is_op(scalar, "convert"):
        scalar = scalar.operands[0]
    return scalar is not None and scalar.value == 0


def signature(ops: tuple[Node, ...]) -> Hashable:
    """Equal for chains that do the same thing."""
    return tuple((op.kind, op.axes, op.payload, op.name, op.operands[0].type, op.type) for op in ops)


def peer_digit(exchange: Node) -> Digit:
    return digits.whole_axis(exchange.shape, 0)


def operand_cuts(node: Node, digit: Digit) -> list[Cut]:
    cuts = zip(node.operands, backward(node, digit) or (), strict=True)
    return [(operand, digit) for operand, digit in cuts if digit]


def generated_values(graph: Graph) -> set[Node]:
    """Arrays computed elementwise from broadcasts, which XLA never needs to store."""
    return walks.computed_from(graph.nodes, of_kind(graph, Kind.BROADCAST), is_view_or_pointwise)


def is_additive(node: Node) -> bool:
    return table.entry_of(node).additive and not node.attributes


def combiner_over_devices(op: Node) -> str | None:
    """The one pointwise op that an all_reduce of one array combines with."""
    if op.reduced_over is None or len(op.operands) != 1 or not op.type.is_plain:
        return None
    (body,) = op.regions
    (result,) = body.results
    is_plain = result.operands in (body.parameters, body.parameters[::-1]) and result.type.element == op.type.element
    return (
        result.name.removeprefix("stablehlo.") if is_plain and all("." not in key for key, _ in op.attributes) else None
    )
