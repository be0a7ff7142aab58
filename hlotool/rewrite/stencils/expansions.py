"""How each op that a stencil takes in is computed at a place: from which places of its operands, and by which ops."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from hlotool.ir import Kind, Node, constants
from hlotool.kernels.ops import Inside
from hlotool.kernels.scalars import SCALARS
from hlotool.layout import Shape, view as views
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.selection import Selection, layers_of
from hlotool.rewrite.kernels import arithmetic
from hlotool.rewrite.kernels.op_list import OpList, Parts
from hlotool.rewrite.stencils.convolutions import Convolution
from hlotool.rewrite.stencils.places import Place

MOST_COMPONENTS = 27  # along one axis, as in the largest usual lattice
_MOST_PIECES = 12
_COMBINERS = ("add", "multiply", "maximum", "minimum")
_LARGEST_CONSTANT = 1 << 10

Source = tuple[Node, Place]


class Expansion(NamedTuple):
    sources: list[Source]
    combine: Callable[[OpList, list[Parts]], Parts]


@dataclass(frozen=True)
class _Window(Selection):
    """A scatter's updates, which may lack axes of length 1."""

    window: Shape = ()


class Expander:
    def __init__(self, bound: Mapping[Node, Node], functions: Set[str]) -> None:
        """`bound` has the values of the block's parameters, where they come from outside."""
        self._bound, self._functions = bound, functions
        self._constants: dict[Node, np.ndarray | None] = {}
        self._layers: dict[Node, list[Selection] | None] = {}

    def constant(self, node: Node) -> np.ndarray | None:
        if node not in self._constants:
            self._constants[node] = constants.evaluate(node, self._bound, _LARGEST_CONSTANT)
        return self._constants[node]

    def can_expand(self, node: Node) -> bool:
        if node.result_types is not None or not (node.type.is_plain and arithmetic.can_hold(node)):
            return False
        if node.kind is Kind.POINTWISE:
            return arithmetic.can_spell(node, self._functions)
        if node.is_view:
            return _long_axes(node) == _long_axes(node.operands[0]) and _keeps_order(node)
        if node.kind is Kind.BROADCAST:
            return list(node.axes) == sorted(node.axes)
        if node.kind in (Kind.REDUCE, Kind.DOT):
            return _is_short_sum(node)
        convolution = Convolution.of(node)
        return convolution.is_small if convolution else self.layers(node) is not None

    def layers(self, node: Node) -> list[Selection] | None:
        """As `layers_of`, with gathers and scatters at known places. Parts of one array are joined."""
        if node not in self._layers:
            op = Indexed.of(node)
            layers = layers_of(node) if op is None else self._gathered(op) if op.is_gather else self._scattered(op)
            is_plain = layers and all(len(x.pieces) <= _MOST_PIECES for layer in layers for x in layer.maps.values())
            self._layers[node] = layers if is_plain else None
        return self._layers[node]

    def join(self, node: Node, members: Set[Node]) -> None:
        """Makes one selection of a concatenation of parts of one array, as in a periodic pad. Operands come first."""
        if node.kind not in (Kind.CONCATENATE, Kind.SLICE, Kind.REVERSE, Kind.ROLL) or not (
            layers := self.layers(node)
        ):
            return
        parts = [self._plain_selection(layer.source, members) for layer in layers]
        if node.kind is Kind.CONCATENATE:
            (axis,), first = node.axes, parts[0]
            others = [(part.source, {x: each for x, each in part.maps.items() if x != axis}) for part in parts]
            if any(other != others[0] for other in others):
                return
            joined = Selection.of(
                first.source, {**others[0][1], axis: reduce(Piecewise.__add__, (x.along(axis) for x in parts))}
            )
        else:
            joined = parts[0].selected(layers[0].maps)
        if all(len(each.pieces) <= _MOST_PIECES for each in joined.maps.values()):
            self._layers[node] = [joined]

    def _plain_selection(self, node: Node, members: Set[Node]) -> Selection:
        layers = self.layers(node) if node in members and node.kind is not Kind.OPAQUE else None
        return layers[0] if layers and len(layers) == 1 and not layers[0].has_gaps else Selection(node)

    def is_copy(self, node: Node) -> bool:
        """Of one array."""
        return node.is_view or node.kind is Kind.BROADCAST or len(self.layers(node) or ()) == 1

    def expanded(self, node: Node, place: Place) -> Expansion:
        if node.kind is Kind.POINTWISE:
            return Expansion([(x, place) for x in node.operands], lambda ops, xs: arithmetic.spelled(ops, node, xs))
        if node.is_view or node.kind is Kind.BROADCAST:
            (operand,) = node.operands
            if node.kind is Kind.RESHAPE:
                return Expansion([(operand, place.reshaped(node.shape, operand.shape))], _first)
            order = views.inverse_permutation(node.axes) if node.kind is Kind.TRANSPOSE else node.axes
            return Expansion([(operand, place.on([place.axes[axis] for axis in order]))], _first)
        if node.kind is Kind.REDUCE:
            return _reduced(node, place)
        if node.kind is Kind.DOT:
            return _contracted(node, place)
        convolution = Convolution.of(node)
        return _convolved(convolution, place) if convolution else self._layered(node, place)

    def _layered(self, node: Node, place: Place) -> Expansion:
        layers, op = self.layers(node) or [], Indexed.of(node)
        combiner = op.combiner if op and not op.is_gather else None
        taken = [(x.source, _in_source(x, place)) for x in layers]
        sources = [(layers[0].fill, place.on([]))] if layers[0].fill else []
        for source, inner in ((source, inner) for source, inner in taken if inner):
            covers = not (inner.narrower_than(place) or (combiner and sources))
            sources = [*([] if covers else sources), (source, inner)]

        def combine(ops: OpList, values: list[Parts]) -> Parts:
            value = values[0]
            for (_, inner), part in zip(sources[1:], values[1:], strict=True):
                value = _masked(ops, inner, place, _combined(ops, combiner, value, part) if combiner else part, value)
            return value

        return Expansion(sources, combine)

    def _gathered(self, op: Indexed) -> list[Selection] | None:
        """Of whole slices, along one short axis."""
        axes, shape = op.indexed, op.array.shape
        if (
            len(axes) != 1
            or op.paired
            or op.dropped != axes
            or op.batch_axes != list(axes)
            or shape[axes[0]] > MOST_COMPONENTS
        ):
            return None
        is_whole = all(op.window_shape[axis] == size for axis, size in enumerate(shape) if axis not in axes)
        if not is_whole or (indices := self.constant(op.indices)) is None:
            return None
        picks = (range(index, index + 1) for index in indices.ravel().clip(0, shape[axes[0]] - 1).tolist())
        return [Selection(op.array, {axes[0]: Piecewise.taking(*picks)})]

    def _scattered(self, op: Indexed) -> list[Selection] | None:
        """Of one window, which lies inside."""
        (body,), shape = op.node.regions, op.array.shape
        sets = not body.nodes and body.results == body.parameters[1:]
        is_known = sets or (op.combiner in _COMBINERS and _can_combine(op.node, op.combiner or ""))
        if (
            not is_known
            or op.paired
            or op.indices.type.size != len(op.indexed)
            or (indices := self.constant(op.indices)) is None
        ):
            return None
        starts, window = dict(zip(op.indexed, indices.ravel().tolist(), strict=True)), op.window_shape
        if not all(0 <= start <= shape[axis] - window[axis] for axis, start in starts.items()):
            return None
        maps = {axis: Piecewise.placing(window[axis], starts.get(axis, 0), size) for axis, size in enumerate(shape)}
        return [Selection(op.array), _Window(op.windows, maps, window=window)]


def _in_source(layer: Selection, place: Place) -> Place | None:
    if not isinstance(layer, _Window):
        return place.selected(layer.maps, layer.source.shape)
    inner = place.selected(layer.maps, layer.window)
    return inner.reshaped(layer.window, layer.source.shape) if inner else None


def _first(ops: OpList, values: list[Parts]) -> Parts:
    return values[0]


def _masked(ops: OpList, inner: Place, outer: Place, value: Parts, other: Parts) -> Parts:
    masks = [ops.add(Inside(axis, row)) for axis, row in inner.narrower_than(outer).items()]
    return ops.select(reduce(partial(ops, "and"), masks), value, other) if masks else value


def _combined(ops: OpList, function: str, left: Parts, right: Parts) -> Parts:
    if function == "multiply":
        return arithmetic.product(ops, left, right)
    return tuple(ops(function, *pair) for pair in zip(left, right, strict=True))


def _can_combine(node: Node, function: str) -> bool:
    is_ordered = function in ("maximum", "minimum")
    return node.type.real_element in SCALARS[function].elements and not (is_ordered and node.type.is_complex)


def _long_axes(node: Node) -> list[int]:
    return [size for size in node.shape if size > MOST_COMPONENTS]


def _keeps_order(view: Node) -> bool:
    if view.kind is Kind.TRANSPOSE:
        moved = [axis for axis, size in zip(view.axes, view.shape, strict=True) if size > MOST_COMPONENTS]
        return moved == sorted(moved)
    strides = (
        [x for x, size in zip(views.strides_of(y.shape), y.shape, strict=True) if size > MOST_COMPONENTS]
        for y in (view, *view.operands)
    )
    return next(strides) == next(strides)


def summed_axes(node: Node) -> Sequence[int]:
    """Of its first operand."""
    return node.axes if node.kind is Kind.REDUCE else [axis for axis, _ in node.dot_axes.contracted]


def _is_short_sum(node: Node) -> bool:
    function = node.name.removeprefix("stablehlo.") if node.kind is Kind.REDUCE else "add"
    is_plain = all(x.type.element == node.type.element for x in node.operands) and {x for x, _ in node.attributes} <= {
        "precision_config"
    }
    terms = prod(node.operands[0].shape[axis] for axis in summed_axes(node))
    if node.kind is Kind.DOT:  # a large product belongs in a library
        free = [
            x.type.size // terms // prod(x.shape[pair[side]] for pair in node.dot_axes.batch)
            for side, x in enumerate(node.operands)
        ]
        is_plain &= min(free) <= MOST_COMPONENTS and min(free) * terms <= 3 * MOST_COMPONENTS
    return is_plain and function in _COMBINERS and _can_combine(node, function) and terms <= MOST_COMPONENTS


def _reduced(node: Node, place: Place) -> Expansion:
    (array, start), function = node.operands, node.name.removeprefix("stablehlo.")
    kept = [axis for axis in range(len(array.shape)) if axis not in node.axes]
    sources = []
    for indices in product(*(range(array.shape[axis]) for axis in node.axes)):
        axes = dict(zip((*kept, *node.axes), (*place.axes, *indices), strict=True))
        sources.append((array, place.on([axes[axis] for axis in sorted(axes)])))
    sources += [(start, place.on([]))] * (function in ("maximum", "minimum"))  # the others start from their identity
    return Expansion(sources, lambda ops, values: reduce(partial(_combined, ops, function), values))


def _contracted(node: Node, place: Place) -> Expansion:
    batch, contracted, sources = node.dot_axes.batch, node.dot_axes.contracted, []
    for indices in product(*(range(node.operands[0].shape[axis]) for axis, _ in contracted)):
        free = iter(place.axes[len(batch) :])
        for side, operand in enumerate(node.operands):
            known = {
                pair[side]: index
                for pair, index in zip((*batch, *contracted), (*place.axes[: len(batch)], *indices), strict=True)
            }
            sources.append(
                (operand, place.on([known[x] if x in known else next(free) for x in range(len(operand.shape))]))
            )
    return Expansion(sources, _sum_of_products)


def _sum_of_products(ops: OpList, values: list[Parts]) -> Parts:
    terms = (arithmetic.product(ops, *pair) for pair in zip(values[::2], values[1::2], strict=True))
    return reduce(partial(_combined, ops, "add"), terms)


def _convolved(convolution: Convolution, place: Place) -> Expansion:
    (signal, weights), element = convolution.node.operands, convolution.node.type.element
    terms = [(inner, weight) for inner, weight in convolution.terms(place) if inner]

    def combine(ops: OpList, values: list[Parts]) -> Parts:
        zero = (ops.constant(0, element),)
        values[::2] = [
            _masked(ops, inner, place, value, zero) for (inner, _), value in zip(terms, values[::2], strict=True)
        ]
        return _sum_of_products(ops, values) if values else zero

    return Expansion([source for inner, weight in terms for source in ((signal, inner), (weights, weight))], combine)
