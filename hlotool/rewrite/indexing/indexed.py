"""Gathers and scatters, which are each other's transpose, under one description."""

from dataclasses import dataclass, replace

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Effect, Kind, Node, ValueType
from hlotool.layout import Shape

_NUMBERS = {"stablehlo.gather": "dimension_numbers", "stablehlo.scatter": "scatter_dimension_numbers"}
_PROMISES = ("indices_are_sorted", "unique_indices")
_COMMUTATIVE = ("add", "multiply", "maximum", "minimum")


def is_as_read(node: Node, name: str) -> bool:
    """Whether it is that op, and is opaque only because no reader knows its form."""
    is_local = node.kind is Kind.OPAQUE and node.name == name and node.effect is Effect.NONE and not node.unpartitioned
    return is_local and node.type.is_plain and not any("." in key for key, _ in node.attributes)


@dataclass(frozen=True)
class Indexed:
    """Its *windows* are a gather's result, or a scatter's updates. Their *batch* axes are those of the indices."""

    node: Node
    window_axes: tuple[int, ...]  # of the windows: one for each axis of the array that is not dropped
    dropped: tuple[int, ...]  # axes of the array along which a window has one element, and no axis
    indexed: tuple[int, ...]  # the axis of the array that each part of an index vector addresses
    paired: tuple[tuple[int, int], ...]  # an axis of the array, and the axis of the indices that runs along it
    vector_axis: int  # of the indices. It may be one past their last

    @staticmethod
    def of(node: Node) -> "Indexed | None":
        if node.name not in _NUMBERS or not is_as_read(node, node.name):
            return None
        if not all(x.type.is_plain for x in node.operands) or node.operands[0].type.element != node.type.element:
            return None
        attribute = dict(node.attributes)[_NUMBERS[node.name]]
        if node.name == "stablehlo.gather":
            n = stablehlo.GatherDimensionNumbers(attribute)
            axes = n.offset_dims, n.collapsed_slice_dims, n.start_index_map
            paired = zip(n.operand_batching_dims, n.start_indices_batching_dims, strict=True)
        elif len(node.operands) == 3:
            n = stablehlo.ScatterDimensionNumbers(attribute)
            axes = n.update_window_dims, n.inserted_window_dims, n.scattered_dims_to_operand_dims
            paired = zip(n.input_batching_dims, n.scatter_indices_batching_dims, strict=True)
        else:
            return None
        return Indexed(node, tuple(axes[0]), tuple(axes[1]), tuple(axes[2]), tuple(paired), n.index_vector_dim)

    @property
    def is_gather(self) -> bool:
        return self.node.name == "stablehlo.gather"

    @property
    def array(self) -> Node:
        return self.node.operands[0]

    @property
    def indices(self) -> Node:
        return self.node.operands[1]

    @property
    def windows(self) -> Node:
        return self.node if self.is_gather else self.node.operands[2]

    @property
    def batch_axes(self) -> list[int]:
        return [axis for axis in range(len(self.windows.shape)) if axis not in self.window_axes]

    @property
    def window_axis_of(self) -> dict[int, int]:
        """By the axes of the array that have one."""
        absent = {*self.dropped, *dict(self.paired)}
        kept = (axis for axis in range(len(self.array.shape)) if axis not in absent)
        return dict(zip(kept, self.window_axes, strict=True))

    @property
    def window_shape(self) -> Shape:
        """With an item for each axis of the array."""
        kept = self.window_axis_of
        return tuple(self.windows.shape[kept[axis]] if axis in kept else 1 for axis in range(len(self.array.shape)))

    @property
    def combiner(self) -> str | None:
        """A scatter's, if the order of the updates can change only its rounding."""
        (body,) = self.node.regions
        (result,) = body.results
        is_plain = result.operands in (body.parameters, body.parameters[::-1]) and len(body.nodes) == 1
        name = result.name.removeprefix("stablehlo.")
        return name if is_plain and name in _COMMUTATIVE and result.type.element == self.node.type.element else None

    def index_axis(self, batch_axis: int) -> int:
        place = self.batch_axes.index(batch_axis)
        return place + (place >= self.vector_axis)

    def is_free_along(self, *axes: int) -> bool:
        """Whether these are batch axes, of which any part can be gathered or scattered alone."""
        paired = dict(self.paired).values()
        is_sorted = getattr(dict(self.node.attributes).get("indices_are_sorted"), "value", False)
        return not is_sorted and all(axis in self.batch_axes and self.index_axis(axis) not in paired for axis in axes)

    def on(self, operands: tuple[Node, ...], result: ValueType, window_shape: Shape) -> "Indexed":
        """With a new op that fits this description, and that promises nothing of its indices."""
        arrays, batches = ([pair[side] for pair in self.paired] for side in (0, 1))
        numbers = (list(self.window_axes), list(self.dropped), arrays, batches, list(self.indexed), self.vector_axis)
        attributes = {key: value for key, value in self.node.attributes if key not in _PROMISES}
        if self.is_gather:
            attributes["dimension_numbers"] = stablehlo.GatherDimensionNumbers.get(*numbers)
            attributes["slice_sizes"] = ir.DenseI64ArrayAttr.get(list(window_shape))
        else:
            attributes["scatter_dimension_numbers"] = stablehlo.ScatterDimensionNumbers.get(*numbers)
        return replace(
            self, node=replace(self.node, operands=operands, type=result, attributes=tuple(attributes.items()))
        )
