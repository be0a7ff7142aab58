"""One device's share of a multi-device program, as a module for a single device.

hlotool and XLA both delete an exchange among a group of one, and its pack and unpack with it. So the share is
cut from a program that is already rewritten and partitioned. Each collective becomes a send from the device to
itself behind a barrier, of a buffer in the order that the collective needs. The values are then meaningless.
"""

from collections.abc import Sequence

import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from hlotool.driver import partitioning
from hlotool.errors import Declined
from hlotool.ir import names, query
from hlotool.xla.compiling.compiler import Compiler

# XLA would send neighbouring stand-ins as one, which it does not do with exchanges.
COMPILER_OPTIONS = {"xla_disable_hlo_passes": "collective-permute-combiner"}


def share_of(module: ir.Module, compiler: Compiler) -> ir.Module:
    """`compiler` is for all the devices."""
    with module.context, ir.Location.unknown():
        share = _per_device_body(partitioning.partitioned(module, compiler))
        for operation in list(query.nested(share.operation)):
            if query.name_of(operation) in names.COLLECTIVES:
                with ir.InsertionPoint(operation), operation.location:
                    for operand, result in zip(operation.operands, operation.results, strict=True):
                        result.replace_all_uses_with(_stand_in(operation, operand, result, compiler.target.platform))
                operation.operation.erase()
        share.operation.verify()
    return share


def _per_device_body(whole: ir.Module) -> ir.Module:
    main = query.entry_function(whole)
    assert main is not None
    call = next(operation for operation in query.nested(main) if query.name_of(operation) == "func.call")
    body = query.symbols(whole, "func.func")[call.attributes["callee"].value]
    for operation in (main, *query.symbols(whole, "sdy.mesh").values()):
        operation.operation.erase()
    body.attributes["sym_name"] = ir.StringAttr.get("main")
    body.attributes["sym_visibility"] = ir.StringAttr.get("public")
    whole.operation.attributes["mhlo.num_partitions"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 1)
    passmanager.PassManager.parse("builtin.module(symbol-dce)").run(whole.operation)
    return whole


def _stand_in(operation: ir.OpView, operand: ir.Value, result: ir.Value, platform: str) -> ir.Value:
    name, attributes = query.name_of(operation).removeprefix("stablehlo."), operation.attributes
    if name == "all_to_all" and attributes["split_dimension"] == attributes["concat_dimension"]:
        axis, peers = attributes["split_dimension"].value, attributes["split_count"].value
        return _sent_in_pieces(operand, axis, peers) if platform == "cpu" else _sent_axis_first(operand, axis)
    if name == "all_gather":
        axis = attributes["all_gather_dim"].value
        peers = result.type.shape[axis] // operand.type.shape[axis]
        return _barrier(stablehlo.concatenate([_sent_axis_first(operand, axis)] * peers, axis))
    if name in ("all_reduce", "collective_permute", "collective_broadcast"):
        return _sent(operand)
    raise Declined(f"its {name} has no stand-in")


def _sent_axis_first(value: ir.Value, axis: int) -> ir.Value:
    """The GPU exchanges one buffer, with the split axis most major."""
    major_first = [axis, *(other for other in range(value.type.rank) if other != axis)]
    return _laid_out(_sent(_laid_out(value, major_first)), major_first)


def _sent_in_pieces(value: ir.Value, axis: int, peers: int) -> ir.Value:
    """The CPU slices a buffer for each peer, and concatenates what arrives."""
    shape, pieces = value.type.shape, []
    for peer in range(peers):
        start, limit = [0] * len(shape), list(shape)
        start[axis], limit[axis] = (shape[axis] // peers * edge for edge in (peer, peer + 1))
        pieces.append(_sent(stablehlo.slice(value, start, limit, [1] * len(shape))))
    return stablehlo.concatenate(pieces, axis)


def _sent(value: ir.Value) -> ir.Value:
    """The CPU drops barriers before it fuses, so a barrier alone would not keep pack and unpack apart."""
    to_itself = ir.DenseIntElementsAttr.get(np.zeros((1, 2), np.int64))
    return stablehlo.collective_permute(_barrier(value), to_itself)


def _barrier(value: ir.Value) -> ir.Value:
    return stablehlo.OptimizationBarrierOp([value]).results[0]


def _laid_out(value: ir.Value, major_first: Sequence[int]) -> ir.Value:
    layout = ir.DenseIntElementsAttr.get(np.array(major_first[::-1], np.int64), type=ir.IndexType.get())
    attributes = {
        "call_target_name": ir.StringAttr.get("LayoutConstraint"),
        "operand_layouts": ir.ArrayAttr.get([layout]),
        "result_layouts": ir.ArrayAttr.get([layout]),
    }
    return ir.Operation.create("stablehlo.custom_call", [value.type], [value], attributes).result
