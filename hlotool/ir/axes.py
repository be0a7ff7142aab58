"""Follows a digit of an axis through an op, and rebuilds the op when that digit changes its size or its place."""

from dataclasses import replace

from hlotool.ir.graph import Kind, Node
from hlotool.ir.table import entry_of, is_wall, relation_of
from hlotool.layout import Digit, digits
from hlotool.layout.relation import RESULT, LabelOrder, at_port


def stored_in(node: Node, order: LabelOrder, operands: tuple[Node, ...], result: digits.Order) -> Node:
    """The same op, on operands that are stored as `order` asks."""
    relation = relation_of(node)
    stored = [at_port(relation, order, port) for port in (*range(len(operands)), RESULT)]
    fields = entry_of(node).move(node, relation, stored)
    return replace(node, operands=operands, type=node.type.reshaped(digits.stored_shape(result)), **fields)


def forward(node: Node, port: int, digit: Digit) -> Digit | None:
    """Where an operand's digit is in the result, if the op leaves it alone."""
    if node.kind is Kind.RESHAPE:
        return digits.through_reshape(digit, node.operands[0].shape, node.shape)
    if node.kind is Kind.TRANSPOSE:
        return digit.on(node.axes.index(digit.axis))
    if is_wall(node):
        return None
    relation = relation_of(node)
    return relation.carry(digit, port, RESULT) if relation.passes(port, digit) else None


def backward(node: Node, digit: Digit) -> tuple[Digit | None, ...] | None:
    """Where a result's digit is in each operand, if the op leaves it alone. An operand may lack it."""
    if node.kind is Kind.RESHAPE:
        before = digits.through_reshape(digit, node.shape, node.operands[0].shape)
        return before and (before,)
    if node.kind is Kind.TRANSPOSE:
        return (digit.on(node.axes[digit.axis]),)
    if is_wall(node):
        return None
    relation = relation_of(node)
    if not relation.passes(RESULT, digit):
        return None
    return tuple(relation.carry(digit, RESULT, port) for port in range(len(node.operands)))


def resized(node: Node, operands: tuple[Node, ...], digit: Digit, size: int) -> Node:
    """The same op, where a digit that it leaves alone has another size."""
    return replace(node, operands=operands, type=node.type.reshaped(digits.resized(node.shape, digit, size)))
