"""Kernels in MLIR. A call names its kernel, and the module holds the descriptions, so it can be compiled anywhere."""

import re
from collections.abc import Iterable, Sequence
from math import prod

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.kernels.description import Kernel

_ATTRIBUTE = "hlotool.kernels"
_TYPED_FFI = 4


def write(kernel: Kernel, devices: int, operands: Sequence[ir.Value], results: Sequence[ir.Type]) -> ir.OpView:
    """Without layouts, XLA could hand over transposed buffers."""
    # The handler reads the first. The second is for whoever counts bytes in the compiled program.
    touches = " ".join(f"{kernel.touched_bytes(x)}/{x.bytes // len(x.buffers)}" for x in kernel.accesses if x.rows)
    configuration = {
        "devices": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), devices),
        "touches": ir.StringAttr.get(touches),
    }
    attributes = {
        "call_target_name": ir.StringAttr.get(kernel.name),
        "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), _TYPED_FFI),
        "backend_config": ir.DictAttr.get(configuration),
        "operand_layouts": ir.ArrayAttr.get([_row_major(operand.type) for operand in operands]),
        "result_layouts": ir.ArrayAttr.get(list(map(_row_major, results))),
    }
    if kernel.overwritten is not None:
        attributes["output_operand_aliases"] = ir.ArrayAttr.get(
            [stablehlo.OutputOperandAlias.get([0] * (len(results) > 1), kernel.overwritten, [])]
        )
    return ir.Operation.create("stablehlo.custom_call", list(results), list(operands), attributes)


def _row_major(tensor: ir.RankedTensorType) -> ir.Attribute:
    return ir.DenseIntElementsAttr.get(np.arange(tensor.rank)[::-1].copy(), type=ir.IndexType.get())


def declare(module: ir.Module, kernels: Iterable[Kernel]) -> None:
    if texts := dict.fromkeys([*texts_in(module), *(kernel.text for kernel in kernels)]):
        module.operation.attributes[_ATTRIBUTE] = ir.ArrayAttr.get([ir.StringAttr.get(text) for text in texts])


def texts_in(module: ir.Module) -> list[str]:
    attributes = module.operation.attributes
    return [text.value for text in attributes[_ATTRIBUTE]] if _ATTRIBUTE in attributes else []


def check(call: ir.OpView, declared: Iterable[Kernel]) -> None:
    """Raises unless the call has the buffers that its kernel will address, and the attribute that it will read."""
    name = call.attributes["call_target_name"].value
    if (kernel := next((kernel for kernel in declared if kernel.name == name), None)) is None:
        raise ValueError(f"the module does not describe @{name}")
    accesses, store = (*kernel.loads, kernel.store), kernel.store
    wanted = [
        (x.buffer_size, x.element if x.parts == 1 else f"complex<{x.element}>") for x in accesses for _ in x.buffers
    ]
    wanted += [(store.buffer_size * store.item_bytes, "ui8")] * kernel.spares
    found = [(prod(value.type.shape), str(value.type.element_type)) for value in (*call.operands, *call.results)]
    configuration = str(call.attributes["backend_config"]) if "backend_config" in call.attributes else ""
    has_devices = re.fullmatch(r"\{devices = [1-9]\d* : i64, touches = .*\}", configuration)
    if not has_devices or found != wanted:
        raise ValueError(f"the call of @{name} does not fit that kernel")


def declared_in(module: ir.Module) -> list[Kernel]:
    return [Kernel.parsed(text) for text in texts_in(module)]
