"""Respells a convolution that inserts zeros between its input's elements as a matrix product and an overlap-add.

That is a `conv_transpose` with a stride, and the gradient of a strided convolution. The product gives each input
element times each tap: a frame for each element. Frames lie as far apart as the zeros would have put the elements.
Neither operand is padded, so no zero meets an infinity.
"""

from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from math import prod

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Builder, Graph, Kind, New, Node, ValueType, rebuild
from hlotool.ir.graph import DotAxes, Window
from hlotool.layout import view as views
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.indexing.indexed import is_as_read

_LEAST_GAIN = 1.5
_STORED_FLOPS = 16  # take as long as a byte of scratch takes to be mapped, written and read
_MOST_OVERLAP = 16  # frames that cover one element of the result. Each is a term, and takes scratch
_SHORTEST_RUN = 16  # elements that XLA's innermost loop needs to use vectors
_SUMMED_IN = {"f16": "f32", "bf16": "f32"} | {x: x for x in ("f32", "f64", "complex<f32>", "complex<f64>")}


@rewrite("overlap-add", needs=[Kind.OPAQUE], suits="multiplies_inserted_zeros", adds_views=True)
def add_overlapping_frames(graph: Graph, context: Context) -> Graph:
    """Computes a transposed convolution without the zeros that its stride inserts."""

    def respell(build: Builder, node: Node, new: New) -> Node | None:
        if (convolution := Transposed.of(node)) is None:
            return None
        spread = prod(axis.hop for axis in convolution.axes)
        if not context.target.is_worth_respelling(*(spread * x.type.bytes for x in (node, *node.operands))):
            return None
        if reason := _why_not(convolution):
            context.decline(reason, node)
            return None
        context.fire("a transposed convolution is one matrix product and an overlap-add", node)
        return _respelled(build, convolution, *map(new, node.operands))

    found = [node for node in graph.nodes if node.name == "stablehlo.convolution"]
    return rebuild(graph, respell, found) if found else graph


@dataclass(frozen=True)
class _Axis:
    elements: int  # of the input
    taps: int
    hop: int  # the input's dilation
    low: int  # padding

    @property
    def overlap(self) -> int:
        return -(-self.taps // self.hop)


@dataclass(frozen=True)
class Transposed:
    node: Node
    numbers: stablehlo.ConvDimensionNumbers
    axes: tuple[_Axis, ...]

    @staticmethod
    def of(node: Node) -> "Transposed | None":
        if not (is_as_read(node, "stablehlo.convolution") and all(x.type.is_plain for x in node.operands)):
            return None
        (images, weights), attributes = node.operands, dict(node.attributes)
        if prod(hops := list(attributes.get("lhs_dilation", ()))) == 1:
            return None
        numbers = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
        lows = np.array(attributes["padding"])[:, 0].tolist() if "padding" in attributes else [0] * len(hops)
        each = zip(numbers.input_spatial_dimensions, numbers.kernel_spatial_dimensions, hops, lows, strict=True)
        axes = tuple(_Axis(images.shape[place], weights.shape[tap], hop, low) for place, tap, hop, low in each)
        return Transposed(node, numbers, axes)

    @property
    def flops(self) -> float:
        """As XLA computes it, zeros included. It slides the input over the weights if those are larger."""
        return self.flops_per_tap * self.node.type.size * min(self.taps, prod(axis.elements for axis in self.axes))

    @property
    def flops_per_tap(self) -> float:
        features = self.node.operands[1].shape[self.numbers.kernel_input_feature_dimension]
        return (8 if self.node.type.is_complex else 2) * features

    @property
    def taps(self) -> int:
        return prod(axis.taps for axis in self.axes)

    @property
    def frames(self) -> ValueType:
        """Its axes are the batch, the input's spatial ones, the taps and the output features."""
        (images, weights), numbers = self.node.operands, self.numbers
        shape = (
            images.shape[numbers.input_batch_dimension],
            *(axis.elements for axis in self.axes),
            *(axis.taps for axis in self.axes),
            weights.shape[numbers.kernel_output_feature_dimension],
        )
        return ValueType(shape, _SUMMED_IN[self.node.type.element])


def _why_not(convolution: Transposed) -> str | None:
    node, attributes = convolution.node, dict(convolution.node.attributes)
    if any(attributes[f"{kind}_group_count"].value != 1 for kind in ("feature", "batch")):
        return "it has groups"
    if any(step != 1 for key in ("window_strides", "rhs_dilation") for step in attributes.get(key, ())):
        return "its window has a stride or a dilation of its own"
    if any(attributes.get("window_reversal", ())):
        return "its window is reversed"
    given, result = {x.type.element for x in node.operands}, node.type.element
    if not given <= _SUMMED_IN.keys() or not all(result in (element, _SUMMED_IN[element]) for element in given):
        return "it works on integers, or changes its type"
    frames, axes = convolution.frames, convolution.axes
    if any(not _kept(convolution, number) for number in range(len(axes))):
        return "its result is all padding"
    if max(frames.size / node.type.size, prod(axis.overlap for axis in axes)) > _MOST_OVERLAP:
        return f"its frames would overlap over {_MOST_OVERLAP} times"
    work = convolution.flops_per_tap * frames.size + _STORED_FLOPS * frames.bytes
    if _LEAST_GAIN * work > convolution.flops:
        return f"a product and an overlap-add would be {work / convolution.flops:.0%} of its work"
    return None


def _kept(convolution: Transposed, number: int) -> range:
    """The indices of the summed frames, along that spatial axis, that are part of the result."""
    axis = convolution.axes[number]
    first, length = (
        axis.taps - 1 - axis.low,
        convolution.node.shape[convolution.numbers.output_spatial_dimensions[number]],
    )
    return range(max(first, 0), min(first + length, (axis.elements + axis.overlap - 1) * axis.hop))


def _respelled(build: Builder, convolution: Transposed, images: Node, weights: Node) -> Node:
    node, numbers, axes = convolution.node, convolution.numbers, convolution.axes
    x, stored = _frames(build, convolution, images, weights)
    pairs = [(stored.index(1 + number), stored.index(1 + len(axes) + number)) for number in range(len(axes))]
    x = _overlapped(build, x, axes, pairs)
    batch, feature = stored.index(0), stored.index(len(stored) - 1)
    lengths = [x.shape[frame] * x.shape[tap] for frame, tap in pairs]
    interleaved = build.transpose(x, [batch, *(each for pair in pairs for each in pair), feature])
    x = build.reshape(interleaved, (x.shape[batch], *lengths, x.shape[feature]))
    windows, margins = {}, {}
    for number, (axis, place) in enumerate(zip(axes, numbers.output_spatial_dimensions, strict=True)):
        kept, low = _kept(convolution, number), max(axis.low - axis.taps + 1, 0)
        windows[1 + number], margins[1 + number] = (
            (kept.start, kept.stop, 1),
            (low, node.shape[place] - low - len(kept), 0),
        )
    x = build.pad(build.slice(x, windows), build.scalar(0, x.type.element), margins)
    order = [numbers.output_batch_dimension, *numbers.output_spatial_dimensions, numbers.output_feature_dimension]
    return _converted(build, build.transpose(x, views.inverse_permutation(order)), node.type.element)


def _frames(build: Builder, convolution: Transposed, images: Node, weights: Node) -> tuple[Node, list[int]]:
    """With the order in which their axes are stored."""
    numbers, frames, last = convolution.numbers, convolution.frames, convolution.axes[-1]
    window, inputs = numbers.kernel_spatial_dimensions, numbers.kernel_input_feature_dimension
    images = build.transpose(
        images, [numbers.input_batch_dimension, *numbers.input_spatial_dimensions, numbers.input_feature_dimension]
    )
    weights = build.transpose(
        build.reverse(weights, window), [inputs, *window, numbers.kernel_output_feature_dimension]
    )
    left, right = build.reshape(images, (-1, images.shape[-1])), build.reshape(weights, (weights.shape[0], -1))
    stored, precisions = (
        list(range(len(frames.shape))),
        list(dict(convolution.node.attributes).get("precision_config", ())),
    )
    if last.hop * frames.shape[-1] < min(last.elements, _SHORTEST_RUN):
        # Few features would make the sum's innermost loop short, so the input's last axis goes last.
        left, right, half = build.transpose(right, (1, 0)), build.transpose(left, (1, 0)), len(stored) // 2
        stored, precisions = stored[half:] + stored[:half], precisions[::-1]
    operands = tuple(_converted(build, x, frames.element) for x in (left, right))
    attributes = (("precision_config", ir.ArrayAttr.get(precisions)),) if precisions else ()
    result = frames.reshaped((left.shape[0], right.shape[1]))
    dot = build.add(Node(Kind.DOT, operands, result, payload=DotAxes((), ((1, 0),)), attributes=attributes))
    return build.reshape(dot, [frames.shape[axis] for axis in stored]), stored


def _overlapped(build: Builder, x: Node, axes: tuple[_Axis, ...], pairs: list[tuple[int, int]]) -> Node:
    """Cuts each frame into hops, and adds those that fall on the same place. Axis by axis, XLA would store each sum."""
    zero, terms = build.scalar(0, x.type.element), []
    for numbers in product(*(range(axis.overlap) for axis in axes)):
        windows, margins = dict[int, Window](), dict[int, Window]()
        for axis, (frame, tap), number in zip(axes, pairs, numbers, strict=True):
            taps = range(axis.taps)[number * axis.hop :][: axis.hop]
            windows[tap] = (taps.start, taps.stop, 1)
            margins |= {frame: (number, axis.overlap - 1 - number, 0), tap: (0, axis.hop - len(taps), 0)}
        terms.append(build.pad(build.slice(x, windows), zero, dict(sorted(margins.items()))))
    return reduce(partial(build.pointwise, "add"), terms)


def _converted(build: Builder, x: Node, element: str) -> Node:
    return x if x.type.element == element else build.pointwise("convert", x, element=element)
