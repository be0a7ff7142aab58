"""Which indices of an array can be other than zero, and which are ever read."""

from collections.abc import Iterable

import numpy as np

from hlotool.ir import constants, table
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.layout import digits
from hlotool.layout.digits import Digit
from hlotool.rewrite.linearity import is_linear
from hlotool.rewrite.scaling import is_op, is_zero, products

Masks = dict[Digit, np.ndarray]
"""For some digits, the indices that matter. Of any other digit, all do."""

Piece = tuple[Node, dict[int, int]]
"""An array, and where it starts along the axes that it does not fill."""


def pieces_of(node: Node) -> list[Piece] | None:
    """The operands that a pad, concatenation or update lays out. Later ones cover earlier ones."""
    if node.kind is Kind.CONCATENATE:
        (axis,) = node.axes
        starts = np.cumsum([0, *(part.shape[axis] for part in node.operands)]).tolist()
        return [(part, {axis: start}) for part, start in zip(node.operands, starts, strict=False)]
    if node.kind is Kind.PAD and all(low >= 0 and high >= 0 and not gap for low, high, gap in node.detail):
        lows = {axis: low for axis, (low, _, _) in zip(node.axes, node.detail, strict=True)}
        return [(node.operands[1], {}), (node.operands[0], lows)]
    if node.kind is Kind.WRITE_WINDOW:
        array, update, *indices = node.operands
        starts = {}
        for axis, index in zip(node.axes, indices, strict=True):
            if (start := constants.integer(index)) is None:
                return None
            starts[axis] = min(max(start, 0), array.shape[axis] - update.shape[axis])
        return [(array, {}), (update, starts)]
    return None


def nonzero(graph: Graph) -> dict[Node, Masks]:
    found: dict[Node, Masks] = {}
    for node in graph.nodes:
        if pieces := pieces_of(node):
            masks = _union(_placed(node, piece, found) for piece in pieces if not is_zero(piece[0]))
        elif is_linear(node) or is_op(node, "negate", "real", "imag"):
            masks = _forward(node, 0, found.get(node.operands[0], {}))
        elif is_op(node, "add", "subtract", "complex"):
            masks = _union(found.get(operand, {}) for operand in node.operands)
        else:
            factors = [product.value for product in products(node) if product.op == "multiply"]
            masks = {digit: mask for value in factors for digit, mask in found.get(value, {}).items()}
        if masks:
            found[node] = masks
    return found


def read(graph: Graph) -> dict[Node, Masks]:
    found: dict[Node, Masks] = {result: {} for result in graph.results}
    for node in reversed(graph.nodes):
        wanted: list[Masks] = [{} for _ in node.operands]
        for digit, mask in found.get(node, {}).items():
            for masks, cut in zip(wanted, table.backward(node, digit) or (), strict=False):
                if cut:
                    masks[cut] = mask
        if node.kind is Kind.SLICE:
            for axis, window in zip(node.axes, node.detail, strict=True):
                digit = digits.whole_axis(node.operands[0].shape, axis)
                wanted[0][digit] = np.zeros(digit.size, bool)
                wanted[0][digit][slice(*window)] = True
        for operand, masks in zip(node.operands, wanted, strict=True):
            found[operand] = _union([found[operand], masks]) if operand in found else masks
    return found


def _forward(node: Node, port: int, masks: Masks) -> Masks:
    return {moved: mask for digit, mask in masks.items() if (moved := table.forward(node, port, digit))}


def _placed(node: Node, piece: Piece, found: dict[Node, Masks]) -> Masks:
    part, starts = piece
    own = found.get(part, {})
    masks = {digit: mask for digit, mask in own.items() if digit.axis not in starts}
    for axis, start in starts.items():
        mask = masks[digits.whole_axis(node.shape, axis)] = np.zeros(node.shape[axis], bool)
        mask[start : start + part.shape[axis]] = own.get(digits.whole_axis(part.shape, axis), True)
    return masks


def _union(all_masks: Iterable[Masks]) -> Masks:
    first, *others = list(all_masks) or [{}]
    shared = (digit for digit in first if all(digit in other for other in others))
    return {digit: np.any([masks[digit] for masks in (first, *others)], 0) for digit in shared}
