"""Which indices of an array can be other than zero, and which are ever read."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

import numpy as np

from hlotool.ir import Graph, Kind, Node, backward, constants, forward
from hlotool.layout import Digit, digits
from hlotool.layout.intervals import Intervals
from hlotool.rewrite.common import as_scaled, chain_before, products
from hlotool.rewrite.common.ops import is_additive, is_linear, is_op, is_zero
from hlotool.rewrite.common.scaling import MODERATE
from hlotool.rewrite.indexing.selection import KINDS, Selection, layers_of
from hlotool.rewrite.memory.constant_masks import may_be_nonzero

Masks = dict[Digit, Intervals]
"""For some digits, the indices that matter. Of any other digit, all do."""

_LONGEST_DIVISOR = 1 << 16
_MOST_RANGES = 256
_SELECTIONS = (Kind.BROADCAST, Kind.SLICE, Kind.READ_WINDOW)


def nonzero(graph: Graph) -> dict[Node, Masks]:
    found: dict[Node, Masks] = {}
    fixed = may_be_nonzero(graph)
    for node in graph.nodes:
        operands = [found.get(operand, {}) for operand in node.operands]
        if node in fixed:
            masks = _by_axis(fixed[node])
        elif layers := layers_of(node):
            is_filled = any(layer.has_gaps and layer.fill and not is_zero(layer.fill) for layer in layers)
            shown = (layer for layer in layers if not is_zero(layer.source) and not is_filled)
            masks = _union(_placed(layer, found.get(layer.source, {})) for layer in shown)
            if node.kind is Kind.WRITE_WINDOW and is_zero(node.operands[1]):
                masks = _intersection([masks, _uncovered(layers[1])])
        elif is_linear(node) or node.kind in _SELECTIONS or is_op(node, "convert", "negate", "real", "imag"):
            masks = {moved: mask for digit, mask in operands[0].items() if (moved := forward(node, 0, digit))}
        elif is_op(node, "add", "subtract", "complex", "or"):
            masks = _union(found.get(operand, {}) for operand in node.operands if not is_zero(operand))
        elif is_op(node, "and") or (is_op(node, "select") and is_zero(node.operands[2])):
            masks = _intersection(operands[:2])
        else:
            linear_in = [x for way in products(node) if way.op != "divide" for x in (way.value, way.factor)]
            linear_in += [way.value for way in products(node) if way.value in found and _is_safe_divisor(way.factor)]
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
        is_followed = node not in must_stay_finite or _stays_finite(node)
        own = found.get(node, {}) if is_followed else {}
        for digit, mask in own.items():
            for masks, cut in zip(wanted, backward(node, digit) or (), strict=False):
                if cut:
                    masks[cut] = mask
        if is_followed and node in must_stay_finite:
            must_stay_finite.update(node.operands)
        if layers := layers_of(node):
            for masks, layer in zip(wanted, layers, strict=False):
                masks |= _taken(layer, own)
            if node.kind is Kind.WRITE_WINDOW:
                wanted[0] = _intersection([wanted[0], _uncovered(layers[1])])
        elif is_op(node, "select"):
            wanted[1] = _intersection([wanted[1], nonzero.get(node.operands[0], {})])
        for way in products(node):
            if way.op != "divide" and way.factor in nonzero and way.factor is not way.value:
                port = node.operands.index(way.value)
                wanted[port] = _intersection([wanted[port], nonzero[way.factor]])
                must_stay_finite.add(way.value)
        for operand, masks in zip(node.operands, wanted, strict=True):
            found[operand] = _union([found[operand], masks]) if operand in found else masks
    return found


def _stays_finite(node: Node) -> bool:
    """Whether zeros in place of some of its operands' elements cannot give an infinity or a NaN."""
    is_product = any(way.op != "divide" for way in products(node)) or as_scaled(node) is not None
    only_moves = node.kind in _SELECTIONS or node.kind in KINDS
    return is_product or only_moves or is_linear(node) or is_additive(node)


def _by_axis(truths: np.ndarray) -> Masks:
    axes = range(truths.ndim)
    masks = {axis: truths.any(tuple(set(axes) - {axis})) for axis in axes if truths.shape[axis] > 1}
    partial = (axis for axis, mask in masks.items() if not mask.all())
    return {digits.whole_axis(truths.shape, axis): Intervals.where(masks[axis]) for axis in partial}


def _is_safe_divisor(divisor: Node) -> bool:
    """Whether it is a known vector with no zero, so that a zero stays one."""
    vector, _ = chain_before(divisor, lambda node: node.is_view or node.kind is Kind.BROADCAST)
    values = constants.evaluate(vector, largest=_LONGEST_DIVISOR)
    return values is not None and bool((np.abs(values) > 1 / MODERATE).all())


def _uncovered(update: Selection) -> Masks:
    """The indices outside an update that fills all axes but one."""
    if len(update.maps) != 1:
        return {}
    (axis,) = update.maps
    return {digits.whole_axis(update.shape, axis): Intervals.between(0, update.shape[axis]) - update.present(axis)}


def _placed(layer: Selection, of_source: Masks) -> Masks:
    masks = {digit: mask for digit, mask in of_source.items() if digit.axis not in layer.maps}
    for axis, each in layer.maps.items():
        mask = of_source.get(digits.whole_axis(layer.source.shape, axis))
        if mask or each.has_gaps:
            masks[digits.whole_axis(layer.shape, axis)] = each.preimage(_coarse(mask)) if mask else each.present
    return masks


def _taken(layer: Selection, of_result: Masks) -> Masks:
    """Along the axes that it maps."""
    masks = {}
    for axis, each in layer.maps.items():
        wanted = of_result.get(digits.whole_axis(layer.shape, axis)) or Intervals.between(0, each.length)
        if (taken := each.image(_coarse(wanted))).count < layer.source.shape[axis]:
            masks[digits.whole_axis(layer.source.shape, axis)] = taken
    return masks


def _coarse(mask: Intervals) -> Intervals:
    """A map is applied range by range, so stripes are filled in."""
    return mask if mask.pieces <= _MOST_RANGES else Intervals(mask.edges[[0, -1]])


def _union(all_masks: Iterable[Masks]) -> Masks:
    first, *others = list(all_masks) or [{}]
    shared = (digit for digit in first if all(digit in other for other in others))
    return {digit: reduce(or_, (masks[digit] for masks in (first, *others))) for digit in shared}


def _intersection(all_masks: Iterable[Masks]) -> Masks:
    both: Masks = {}
    for masks in all_masks:
        both |= {digit: mask & both.get(digit, mask) for digit, mask in masks.items()}
    return both
