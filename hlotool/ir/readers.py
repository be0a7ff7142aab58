"""Turns each understood StableHLO op into nodes. A reader returns None for a form that it does not know."""

import cmath
import re
from collections.abc import Callable
from dataclasses import dataclass

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import bodies, constants, declared, query, table
from hlotool.ir.builder import Builder
from hlotool.ir.graph import DotAxes, Kind, Node, Transform
from hlotool.ir.groups import read_groups
from hlotool.ir.meshes import Mesh
from hlotool.ir.types import ValueType
from hlotool.layout import Shape

_COMPLEX_SPLAT = re.compile(r"dense<\((-?[\d.eE+-]+),(-?[\d.eE+-]+)\)>")


@dataclass(frozen=True)
class SourceOp:
    """An op with one result, whose operands and result are plain tensors."""

    operation: ir.OpView
    attributes: dict[str, ir.Attribute]
    operands: tuple[Node, ...]
    type: ValueType
    meshes: dict[str, Mesh]

    @property
    def x(self) -> Node:
        return self.operands[0]

    def starts(self, first: int) -> dict[int, Node]:
        return dict(enumerate(self.operands[first:]))

    def integers(self, name: str) -> tuple[int, ...]:
        return tuple(self.attributes[name])

    def windows(self, *columns: str) -> dict[int, tuple[int, int, int]]:
        return dict(enumerate(zip(*map(self.integers, columns), strict=True)))


def _pointwise(build: Builder, op: SourceOp) -> Node | None:
    name = query.name_of(op.operation)
    takes_scalars = name in ("stablehlo.select", "stablehlo.clamp")
    if any(operand.shape != op.type.shape and (operand.shape or not takes_scalars) for operand in op.operands):
        return None
    operands = tuple(x if x.shape == op.type.shape else build.broadcast(x, op.type.shape, ()) for x in op.operands)
    return build.add(Node(Kind.POINTWISE, operands, op.type, name=name, attributes=tuple(op.attributes.items())))


def _constant(build: Builder, op: SourceOp) -> Node:
    if (value := _splat_value(op)) is not None and not cmath.isnan(value):  # a NaN's bits would be lost
        return build.full(value, op.type)
    return build.add(Node(Kind.CONSTANT, (), op.type, literal=op.operation))


def _splat_value(op: SourceOp) -> complex | None:
    if op.type.is_complex:
        text = op.operation.operation.get_asm(large_elements_limit=1, use_local_scope=True, assume_verified=True)
        parts = _COMPLEX_SPLAT.search(text)
        return complex(float(parts[1]), float(parts[2])) if parts else None
    value = op.operation.attributes["value"]
    if not isinstance(value, ir.DenseElementsAttr) or not value.is_splat:
        return None
    number = value.get_splat_value().value
    return number if op.type.is_inexact or abs(number) < 1 << 63 else None


def _iota(build: Builder, op: SourceOp) -> Node:
    axis = op.attributes["iota_dimension"].value
    return build.broadcast(build.iota(op.type.shape[axis], op.type.element), op.type.shape, (axis,))


def _reduce(build: Builder, op: SourceOp) -> Node | None:
    if (combiner := bodies.combiner(op.operation, op.operands[1])) is None:
        return None
    return build.add(Node(Kind.REDUCE, op.operands, op.type, op.integers("dimensions"), name=combiner))


def _dot(build: Builder, op: SourceOp) -> Node:
    others = dict(op.attributes)
    numbers = stablehlo.DotDimensionNumbers(others.pop("dot_dimension_numbers"))
    axes = DotAxes(
        tuple(zip(numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions, strict=True)),
        tuple(zip(numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions, strict=True)),
    )
    return build.add(Node(Kind.DOT, op.operands, op.type, payload=axes, attributes=tuple(others.items())))


def _scatter(build: Builder, op: SourceOp) -> Node | None:
    """Only what `x.at[slices].set(y)` gives: one window, at a known place inside the array."""
    array, indices, update = op.operands
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    block = op.operation.regions[0].blocks[0]
    sets = len(block.operations) == 1 and list(block.operations[0].operands) == [block.arguments[1]]
    is_one_window = len(indices.shape) == 1 and numbers.index_vector_dim == 0 and len(update.shape) == len(array.shape)
    place = constants.evaluate(indices) if sets and is_one_window and array.type == op.type else None
    if place is None or update.type.element != array.type.element:
        return None
    starts = dict.fromkeys(range(len(array.shape)), 0)
    starts.update(zip(numbers.scattered_dims_to_operand_dims, place.tolist(), strict=True))
    if not all(0 <= start <= array.shape[axis] - update.shape[axis] for axis, start in starts.items()):
        return None
    element = indices.type.element
    return build.write_window(array, update, {axis: build.scalar(start, element) for axis, start in starts.items()})


def transform_of(attributes: dict[str, ir.Attribute]) -> Transform:
    return Transform(stablehlo.FftTypeAttr(attributes["fft_type"]).value, tuple(attributes["fft_length"]))


def covers_its_axes(transform: Transform, shape: Shape) -> bool:
    """Only real transforms are checked against their arrays. What other lengths mean is left to the backend."""
    return "RFFT" in transform.type or shape[-len(transform.lengths) :] == transform.lengths


def _fft(build: Builder, op: SourceOp) -> Node | None:
    transform = transform_of(op.attributes)
    return build.fft(op.x, transform) if covers_its_axes(transform, op.type.shape) else None


def _all_to_all(build: Builder, op: SourceOp) -> Node | None:
    groups = read_groups(op.attributes, op.meshes)
    if groups is None or groups.peers != op.attributes["split_count"].value:
        return None
    split, join = (op.attributes[f"{role}_dimension"].value for role in ("split", "concat"))
    return build.all_to_all(op.x, groups, split, join)


def read(build: Builder, op: SourceOp) -> Node | None:
    name = query.name_of(op.operation)
    if table.kind_of(name) is Kind.POINTWISE:
        return _pointwise(build, op)
    if table.kind_of(name) is Kind.DECLARED:
        node = declared.read(op.operation, op.operands, op.type)
        return node and build.add(node)
    return _READERS[name](build, op) if name in _READERS else None


_READERS: dict[str, Callable[[Builder, SourceOp], Node | None]] = {
    "stablehlo.all_to_all": _all_to_all,
    "stablehlo.broadcast_in_dim": lambda build, op: build.broadcast(
        op.x, op.type.shape, op.integers("broadcast_dimensions")
    ),
    "stablehlo.concatenate": lambda build, op: build.concatenate(op.operands, op.attributes["dimension"].value),
    "stablehlo.constant": _constant,
    "stablehlo.dot_general": _dot,
    "stablehlo.dynamic_slice": lambda build, op: build.read_window(op.x, op.starts(1), op.type.shape),
    "stablehlo.dynamic_update_slice": lambda build, op: build.write_window(op.x, op.operands[1], op.starts(2)),
    "stablehlo.fft": _fft,
    "stablehlo.iota": _iota,
    "stablehlo.pad": lambda build, op: build.pad(
        op.x, op.operands[1], op.windows("edge_padding_low", "edge_padding_high", "interior_padding")
    ),
    "stablehlo.reduce": _reduce,
    "stablehlo.reshape": lambda build, op: build.reshape(op.x, op.type.shape),
    "stablehlo.reverse": lambda build, op: build.reverse(op.x, op.integers("dimensions")),
    "stablehlo.scatter": _scatter,
    "stablehlo.slice": lambda build, op: build.slice(op.x, op.windows("start_indices", "limit_indices", "strides")),
    "stablehlo.transpose": lambda build, op: build.transpose(op.x, op.integers("permutation")),
}
