"""Turns each understood node back into a StableHLO op, at the current insertion point and location."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import declared, names
from hlotool.ir.graph import Kind, Node
from hlotool.ir.types import ValueType, to_mlir
from hlotool.kernels import calls

Values = Sequence[ir.Value]
Writer = Callable[[Node, Values], ir.OpView]
_NUMPY_COMPLEX = {"complex<f32>": np.complex64, "complex<f64>": np.complex128}


def _create(name: str, node: Node, operands: Values, regions: int = 0, **attributes: ir.Attribute) -> ir.OpView:
    all_attributes = {**dict(node.attributes), **attributes}
    return ir.Operation.create(name, [to_mlir(node.type)], list(operands), all_attributes, regions=regions)


def _integer(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


def _integers(values: Sequence[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(values))


def _scalar(value: complex, value_type: ValueType) -> ir.Attribute:
    tensor = to_mlir(value_type)
    if value_type.is_complex:
        return ir.DenseElementsAttr.get(np.array(value, _NUMPY_COMPLEX[value_type.element]), type=tensor)
    if value_type.is_inexact:
        return ir.DenseElementsAttr.get_splat(tensor, ir.FloatAttr.get(tensor.element_type, value.real))
    return ir.DenseElementsAttr.get_splat(tensor, ir.IntegerAttr.get(tensor.element_type, int(value.real)))


def _constant(node: Node, operands: Values) -> ir.OpView:
    value = {} if node.value is None else {"value": _scalar(node.value, node.type)}
    return _create("stablehlo.constant", node, (), 0, **value)


def _pointwise(node: Node, operands: Values) -> ir.OpView:
    if node.name not in (*names.SCALINGS, names.MASK):
        return _create(node.name, node, operands)
    value, factor = operands

    def scaled(part: ir.Value) -> ir.OpView:
        if node.name != names.MASK:
            return ir.Operation.create(names.SCALINGS[node.name], [factor.type], [part, factor])
        zero = stablehlo.constant(_scalar(0, node.operands[1].type))
        is_kept = stablehlo.compare(factor, zero, stablehlo.ComparisonDirectionAttr.get("NE"))
        return stablehlo.SelectOp(is_kept, stablehlo.multiply(part, factor), zero)

    if not node.type.is_complex:
        return scaled(value)
    return _create("stablehlo.complex", node, [scaled(part(value)).result for part in (stablehlo.real, stablehlo.imag)])


def _reduce(node: Node, operands: Values) -> ir.OpView:
    operation = _create("stablehlo.reduce", node, operands, 1, dimensions=_integers(sorted(node.axes)))
    scalar = operands[1].type
    block = operation.regions[0].blocks.append(scalar, scalar)
    with ir.InsertionPoint(block):
        stablehlo.return_([ir.Operation.create(node.name, [scalar], list(block.arguments)).result])
    return operation


def _dot(node: Node, operands: Values) -> ir.OpView:
    numbers = stablehlo.DotDimensionNumbers.get(
        lhs_batching_dimensions=[left for left, _ in node.dot_axes.batch],
        rhs_batching_dimensions=[right for _, right in node.dot_axes.batch],
        lhs_contracting_dimensions=[left for left, _ in node.dot_axes.contracted],
        rhs_contracting_dimensions=[right for _, right in node.dot_axes.contracted],
    )
    return _create("stablehlo.dot_general", node, operands, dot_dimension_numbers=numbers)


def _fft(node: Node, operands: Values) -> ir.OpView:
    fft_type = stablehlo.FftTypeAttr.get(node.transform.type)
    return _create("stablehlo.fft", node, operands, fft_type=fft_type, fft_length=_integers(node.transform.lengths))


def _columns(node: Node, untouched: Sequence[tuple[int, int, int]]) -> list[ir.Attribute]:
    rows = {**dict(enumerate(untouched)), **node.windows}
    return [_integers(column) for column in zip(*rows.values(), strict=True)]


def _slice(node: Node, operands: Values) -> ir.OpView:
    starts, limits, strides = _columns(node, [(0, size, 1) for size in node.shape])
    return _create("stablehlo.slice", node, operands, start_indices=starts, limit_indices=limits, strides=strides)


def _roll(node: Node, operands: Values) -> ir.OpView:
    def part(start: int, limit: int) -> ir.Value:
        starts, limits = [0] * len(node.shape), list(node.shape)
        starts[axis], limits[axis] = start, limit
        return stablehlo.slice(operands[0], starts, limits, [1] * len(starts))

    (axis,) = node.axes
    parts = [part(node.index, node.shape[axis]), part(0, node.index)]
    return _create("stablehlo.concatenate", node, parts, dimension=_integer(axis))


def _pad(node: Node, operands: Values) -> ir.OpView:
    low, high, interior = _columns(node, [(0, 0, 0)] * len(node.shape))
    return _create(
        "stablehlo.pad", node, operands, edge_padding_low=low, edge_padding_high=high, interior_padding=interior
    )


def _with_all_starts(node: Node, operands: Values) -> list[ir.Value]:
    arrays = len(operands) - len(node.axes)
    starts = dict(zip(node.axes, operands[arrays:], strict=True))
    zero = stablehlo.constant(_scalar(0, node.operands[-1].type))
    return [*operands[:arrays], *(starts.get(axis, zero) for axis in range(len(node.shape)))]


def _exchange(node: Node, operands: Values) -> ir.OpView:
    attributes = {
        "split_dimension": _integer(0),
        "concat_dimension": _integer(0),
        "split_count": _integer(node.groups.peers),
        "replica_groups": node.groups.attribute(),
        **node.groups.channel(),
    }
    return _create("stablehlo.all_to_all", node, operands, 0, **attributes)


def _permute(node: Node, operands: Values) -> ir.OpView:
    rows = np.array(node.permutation.groups.rows, np.int64)
    pairs = ir.DenseIntElementsAttr.get(np.stack([rows.ravel(), rows[:, node.permutation.places].ravel()], 1))
    channel = node.permutation.groups.channel()
    return _create("stablehlo.collective_permute", node, operands, 0, source_target_pairs=pairs, **channel)


def _kernel(node: Node, operands: Values) -> ir.OpView:
    results = [to_mlir(result) for result in node.result_types or ()]
    return calls.write(node.call.kernel, node.call.devices, operands, results)


def _simple(name: str, attribute: str, value: Callable[[Node], ir.Attribute]) -> Writer:
    return lambda node, operands: _create(f"stablehlo.{name}", node, operands, 0, **{attribute: value(node)})


def _read_window(node: Node, operands: Values) -> ir.OpView:
    return _create("stablehlo.dynamic_slice", node, _with_all_starts(node, operands), slice_sizes=_integers(node.shape))


WRITERS: dict[Kind, Writer] = {
    Kind.BROADCAST: _simple("broadcast_in_dim", "broadcast_dimensions", lambda node: _integers(node.axes)),
    Kind.CONCATENATE: _simple("concatenate", "dimension", lambda node: _integer(node.axes[0])),
    Kind.CONSTANT: _constant,
    Kind.DECLARED: declared.write,
    Kind.DOT: _dot,
    Kind.EXCHANGE: _exchange,
    Kind.FFT: _fft,
    Kind.IOTA: _simple("iota", "iota_dimension", lambda node: _integer(0)),
    Kind.KERNEL: _kernel,
    Kind.PAD: _pad,
    Kind.PERMUTE: _permute,
    Kind.POINTWISE: _pointwise,
    Kind.READ_WINDOW: _read_window,
    Kind.REDUCE: _reduce,
    Kind.RESHAPE: lambda node, operands: _create("stablehlo.reshape", node, operands),
    Kind.REVERSE: _simple("reverse", "dimensions", lambda node: _integers(sorted(node.axes))),
    Kind.ROLL: _roll,
    Kind.SLICE: _slice,
    Kind.TRANSPOSE: _simple("transpose", "permutation", lambda node: _integers(node.axes)),
    Kind.WRITE_WINDOW: lambda node, values: _create(
        "stablehlo.dynamic_update_slice", node, _with_all_starts(node, values)
    ),
}
