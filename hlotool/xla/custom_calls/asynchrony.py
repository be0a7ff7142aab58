"""Keeps the dispatch of a program of CPU kernels asynchronous.

XLA runs a program on the caller's thread if it counts under 1000 FLOPs in it, and it counts -1 for a custom call.
So one kernel gets a last operand that it never reads: a product of bytes, which takes well under a microsecond.
"""

from collections.abc import Collection
from math import prod

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import query

NAME = "keeps_dispatch_asynchronous"  # of the product, which counts leave out
_ENOUGH_FLOPS = 1024
_ISOLATED = ("func.func", "sdy.manual_computation")


def with_enough_flops(module: ir.Module, kernel_names: Collection[str]) -> ir.Module:
    module = query.copy_of(module)
    calls = [op for op in query.nested(module.operation) if query.call_target(op) in kernel_names]
    if not calls or any(_is_large_fft(op, len(calls)) for op in query.nested(module.operation)):
        return module
    call = outermost = calls[0].operation
    while outermost.parent.name not in _ISOLATED:  # so that no loop repeats the product
        outermost = outermost.parent
    with module.context, call.location:
        with ir.InsertionPoint(outermost), ir.Location.name(NAME):
            indices = stablehlo.iota(
                ir.RankedTensorType.get([_ENOUGH_FLOPS + 2 * len(calls)], ir.IntegerType.get_signless(8)), 0
            )
            ballast = stablehlo.multiply(indices, indices)
        attributes = {name: call.attributes[name] for name in call.attributes}
        layout = ir.DenseIntElementsAttr.get(np.zeros(1, np.int64), type=ir.IndexType.get())
        attributes["operand_layouts"] = ir.ArrayAttr.get([*attributes["operand_layouts"], layout])
        types, operands = [result.type for result in call.results], [*call.operands, ballast]
        longer = ir.Operation.create(
            call.name, types, operands, attributes, loc=call.location, ip=ir.InsertionPoint(call)
        )
    for old, new in zip(call.results, longer.results, strict=True):
        old.replace_all_uses_with(new)
    call.erase()
    return module


def _is_large_fft(op: ir.OpView, calls: int) -> bool:
    return query.name_of(op) == "stablehlo.fft" and prod(op.results[0].type.shape) > _ENOUGH_FLOPS + calls
