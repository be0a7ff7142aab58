"""Direct convolutions with few channels. They stay direct, since an FFT would spread NaN and lose small values."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Builder, New, Node
from hlotool.kernels.description import Array, Binding
from hlotool.kernels.ops import Store, Taps
from hlotool.kernels.stencils.description import GridAccess, Stencil
from hlotool.layout import Shape, view as views
from hlotool.layout.piecewise import Piece, Piecewise
from hlotool.rewrite.common import is_wide
from hlotool.rewrite.indexing.indexed import is_as_read
from hlotool.rewrite.stencils.places import Place

MOST_CHANNELS = 16  # inputs times outputs. Beyond that, XLA's matrix products are faster
MOST_INLINED = 27  # products for one output


@dataclass(frozen=True)
class Convolution:
    node: Node
    numbers: Any  # StableHLO's, of its dimensions
    is_depthwise: bool
    # For each spatial axis.
    hops: Shape
    dilations: Shape
    margins: tuple[tuple[int, int], ...]
    reversals: tuple[bool, ...]

    @staticmethod
    def of(node: Node) -> "Convolution | None":
        if not is_as_read(node, "stablehlo.convolution") or not is_wide(node) or node.type.is_complex:
            return None
        if not all(x.type.is_plain and x.type.element == node.type.element for x in node.operands):
            return None
        attributes, signal = dict(node.attributes), node.operands[0]
        numbers = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
        rank, groups = len(numbers.input_spatial_dimensions), attributes["feature_group_count"].value
        inputs, outputs = signal.shape[numbers.input_feature_dimension], node.shape[numbers.output_feature_dimension]

        def listed(name: str, idle: Any) -> Any:
            return np.array(attributes[name] if name in attributes else [idle] * rank).tolist()

        is_few = groups == inputs == outputs or (groups == 1 and inputs * outputs <= MOST_CHANNELS)
        if not (rank and is_few and attributes["batch_group_count"].value == 1 and max(listed("lhs_dilation", 1)) == 1):
            return None
        hops, dilations = (tuple(listed(name, 1)) for name in ("window_strides", "rhs_dilation"))
        margins = tuple(map(tuple, listed("padding", (0, 0))))
        return Convolution(node, numbers, groups > 1, hops, dilations, margins, tuple(listed("window_reversal", False)))

    @property
    def window(self) -> Shape:
        return tuple(self.node.operands[1].shape[axis] for axis in self.numbers.kernel_spatial_dimensions)

    @property
    def inputs(self) -> int:
        """The channels that each output sums."""
        return self.node.operands[1].shape[self.numbers.kernel_input_feature_dimension]

    @property
    def flops(self) -> int:
        return 2 * self.node.type.size * self.inputs * prod(self.window)

    @property
    def is_small(self) -> bool:
        """Whether it is an ordinary stencil, with its neighbours in whole vectors."""
        signal, last = self.node.operands[0], self.numbers.input_spatial_dimensions[-1]
        is_dense = prod(signal.shape[last + 1 :]) == 1 and set(self.hops) == {1}
        return is_dense and self.inputs * prod(self.window) <= MOST_INLINED

    def terms(self, place: Place) -> Iterator[tuple[Place | None, Place]]:
        """Of its signal, or None in the margins, and of its weights."""
        n, (signal, _) = self.numbers, self.node.operands
        feature = place.axes[n.output_feature_dimension]
        for channel, *tap in product(range(self.inputs), *map(range, self.window)):
            own = {n.input_batch_dimension: place.axes[n.output_batch_dimension]}
            own[n.input_feature_dimension] = feature if self.is_depthwise else channel
            weight, maps = {n.kernel_output_feature_dimension: feature, n.kernel_input_feature_dimension: channel}, {}
            for at, (axis, index) in enumerate(zip(n.input_spatial_dimensions, tap, strict=True)):
                output = n.output_spatial_dimensions[at]
                own[axis] = place.axes[output]
                weight[n.kernel_spatial_dimensions[at]] = self.window[at] - 1 - index if self.reversals[at] else index
                shift = self.margins[at][0] - index * self.dilations[at]
                maps[axis] = Piecewise.placing(signal.shape[axis], shift, self.node.shape[output])
            signal_axes, weight_axes = ([axes[axis] for axis in sorted(axes)] for axes in (own, weight))
            yield place.on(signal_axes).selected(maps, signal.shape), place.on(weight_axes)

    def padded(self, build: Builder, new: New) -> Node:
        """Its signal, as [batch, feature, *spatial]."""
        n, signal = self.numbers, new(self.node.operands[0])
        ordered = build.transpose(
            signal, [n.input_batch_dimension, n.input_feature_dimension, *n.input_spatial_dimensions]
        )
        margins = {axis: (low, high, 0) for axis, (low, high) in enumerate(self.margins, 2)}
        return build.pad(ordered, build.scalar(0, signal.type.element), margins)

    def kernel(self) -> Stencil:
        """Of the padded signal and the weights."""
        n, (signal, weights), element = self.numbers, self.node.operands, self.node.type.element
        lengths = [
            signal.shape[axis] + sum(margin)
            for axis, margin in zip(n.input_spatial_dimensions, self.margins, strict=True)
        ]
        shape = (signal.shape[n.input_batch_dimension], signal.shape[n.input_feature_dimension], *lengths)
        (batch, feature, *spatial), own = views.strides_of(shape), views.strides_of(weights.shape)
        order = [n.output_batch_dimension, n.output_feature_dimension, *n.output_spatial_dimensions]
        domain = tuple(self.node.shape[axis] for axis in order)
        box, first = [(self.inputs, feature, own[n.kernel_input_feature_dimension])], 0
        for at, axis in enumerate(n.kernel_spatial_dimensions):
            box.append(
                (self.window[at], spatial[at] * self.dilations[at], own[axis] * (-1 if self.reversals[at] else 1))
            )
            first += (self.window[at] - 1) * own[axis] * self.reversals[at]

        def access(array: int, strides: list[int], first: int = 0) -> GridAccess:
            *outer, row = (
                Piecewise((Piece(size, first * (not axis), strides[axis]),)) for axis, size in enumerate(domain)
            )
            return GridAccess(array, (), row, (), tuple(outer))

        accesses = (
            access(
                0, [batch, feature * self.is_depthwise, *(x * hop for x, hop in zip(spatial, self.hops, strict=True))]
            ),
            access(1, [0, own[n.kernel_output_feature_dimension], *[0] * len(spatial)], first),
            access(2, [views.strides_of(self.node.shape)[axis] for axis in order]),
        )
        operands = Array(element, 1, prod(shape)), Array(element, 1, weights.type.size)
        ops = Taps(0, 1, tuple(box)), Store(2, "", (0,))
        return Stencil(element, domain, operands, (Array(element, 1, prod(domain)),), accesses, ops, Binding((1, 1, 1)))
