"""Which indices of an array can be other than zero, and which are ever read."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

import numpy as np

from hlotool.ir import Graph, Kind, Node, backward, constants, forward
from hlotool.layout import Digit, digits
from hlotool.layout.intervals import Intervals
from hlotool.rewrite.common import as_scaled, products
from hlotool.rewrite.common.ops import is_additive, is_linear, is_op, is_zero
from hlotool.rewrite.memory.constant_masks import may_be_nonzero

Masks = dict[Digit, Intervals]
"""For some digits, the indices that matter. Of any other digit, all do."""

Piece = tuple[Node, dict[int, int]]
"""An array, and where it starts along the axes that it does not fill."""

_SELECTIONS = (Kind.BROADCAST, Kind.SLICE)


def pieces_of(node: Node) -> list[Piece] | None:
    """The operands that a pad, concatenation or update lays out. Later ones cover earlier ones."""
    if node.kind is Kind.CONCATENATE:
        (axis,) = node.axes
        starts = np.cumsum([0, *(part.shape[axis] for part in node.operands)]).tolist()
        return [(part, {axis: start}) for part, start in zip(node.operands, starts, strict=False)]
    if node.kind is Kind.PAD and all(low >= 0 and high >= 0 and not gap for low, high, gap in node.windows.values()):
        lows = {axis: low for axis, (low, _, _) in node.windows.items()}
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
    fixed = may_be_nonzero(graph)
    for node in graph.nodes:
        operands = [found.get(operand, {}) for operand in node.operands]
        if node in fixed:
            masks = _by_axis(fixed[node])
        elif pieces := pieces_of(node):
            masks = _union(_placed(node, piece, found) for piece in pieces if not is_zero(piece[0]))
            if node.kind is Kind.WRITE_WINDOW and is_zero(node.operands[1]):
                masks = _intersection([masks, _uncovered(node)])
        elif is_linear(node) or node.kind in _SELECTIONS or is_op(node, "convert", "negate", "real", "imag"):
            masks = {moved: mask for digit, mask in operands[0].items() if (moved := forward(node, 0, digit))}
        elif is_op(node, "add", "subtract", "complex", "or"):
            masks = _union(found.get(operand, {}) for operand in node.operands if not is_zero(operand))
        elif is_op(node, "and") or (is_op(node, "select") and is_zero(node.operands[2])):
            masks = _intersection(operands[:2])
        else:
            linear_in = [x for way in products(node) if way.op == "multiply" for x in (way.value, way.factor)]
            linear_in += [scaled[0]] if (scaled := as_scaled(node)) else []
            masks = _intersection(found.get(value, {}) for value in linear_in)
        if masks:
            found[node] = masks
    return found


def read(graph: Graph, nonzero: dict[Node, Masks]) -> dict[Node, Masks]:
    found: dict[Node, Masks] = {result: {} for result in graph.results}
    # Elements that are multiplied by zero may be pruned, but must stay finite: `0 * log(0)` would be NaN.
    must_stay_finite: set[Node] = set()
    for node in reversed(graph.nodes):
        wanted: list[Masks] = [{} for _ in node.operands]
        if node not in must_stay_finite or _stays_finite(node):
            for digit, mask in found.get(node, {}).items():
                for masks, cut in zip(wanted, backward(node, digit) or (), strict=False):
                    if cut:
                        masks[cut] = mask
            if node in must_stay_finite:
                must_stay_finite.update(node.operands)
        if node.kind is Kind.SLICE:
            for axis, window in node.windows.items():
                taken = range(*window)  # the gaps of a stride count as read
                wanted[0][digits.whole_axis(node.operands[0].shape, axis)] = Intervals.between(taken[0], taken[-1] + 1)
        elif node.kind is Kind.WRITE_WINDOW:
            wanted[0] = _intersection([wanted[0], _uncovered(node)])
        elif is_op(node, "select"):
            wanted[1] = _intersection([wanted[1], nonzero.get(node.operands[0], {})])
        for way in products(node):
            if way.op == "multiply" and way.factor in nonzero and way.factor is not way.value:
                port = node.operands.index(way.value)
                wanted[port] = _intersection([wanted[port], nonzero[way.factor]])
                must_stay_finite.add(way.value)
        for operand, masks in zip(node.operands, wanted, strict=True):
            found[operand] = _union([found[operand], masks]) if operand in found else masks
    return found


def _stays_finite(node: Node) -> bool:
    """Whether zeros in place of some of its operands' elements cannot give an infinity or a NaN."""
    is_product = any(way.op == "multiply" for way in products(node)) or as_scaled(node) is not None
    only_moves = node.kind in _SELECTIONS or pieces_of(node) is not None
    return is_product or only_moves or is_linear(node) or is_additive(node)


def _by_axis(truths: np.ndarray) -> Masks:
    axes = range(truths.ndim)
    masks = {axis: truths.any(tuple(set(axes) - {axis})) for axis in axes if truths.shape[axis] > 1}
    partial = (axis for axis, mask in masks.items() if not mask.all())
    return {digits.whole_axis(truths.shape, axis): Intervals.where(masks[axis]) for axis in partial}


def _uncovered(write: Node) -> Masks:
    """The indices outside an update that fills all axes but one."""
    if len(write.axes) != 1 or not (pieces := pieces_of(write)):
        return {}
    (axis,), (update, starts) = write.axes, pieces[1]
    mask = Intervals.between(0, starts[axis]) | Intervals.between(starts[axis] + update.shape[axis], write.shape[axis])
    return {digits.whole_axis(write.shape, axis): mask}


def _placed(node: Node, piece: Piece, found: dict[Node, Masks]) -> Masks:
    part, starts = piece
    own = found.get(part, {})
    masks = {digit: mask for digit, mask in own.items() if digit.axis not in starts}
    for axis, start in starts.items():
        mask = own.get(digits.whole_axis(part.shape, axis)) or Intervals.between(0, part.shape[axis])
        masks[digits.whole_axis(node.shape, axis)] = mask.shifted(start)
    return masks


def _union(all_masks: Iterable[Masks]) -> Masks:
    first, *others = list(all_masks) or [{}]
    shared = (digit for digit in first if all(digit in other for other in others))
    return {digit: reduce(or_, (masks[digit] for masks in (first, *others))) for digit in shared}


def _intersection(all_masks: Iterable[Masks]) -> Masks:
    both: Masks = {}
    for masks in all_masks:
        both |= {digit: mask & both.get(digit, mask) for digit, mask in masks.items()}
    return both
