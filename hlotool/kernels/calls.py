"""Kernels in MLIR. A call names its kernel, and the module holds the descriptions, so it can be compiled anywhere."""

import re
from collections.abc import Iterable, Sequence
from math import prod

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.kernels import formats
from hlotool.kernels.description import Array, Kernel

_ATTRIBUTE = "hlotool.kernels"
_TYPED_FFI = 4


def write(kernel: Kernel, devices: int, operands: Sequence[ir.Value], results: Sequence[ir.Type]) -> ir.OpView:
    """Without layouts, XLA could hand over transposed buffers."""
    # The handler reads the first. The second is for whoever counts bytes in the compiled program.
    touches = (f"{touched}/{kernel.arrays[x].bytes // kernel.binding.buffers[x]}" for x, touched in kernel.touches())
    configuration = {
        "devices": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), devices),
        "touches": ir.StringAttr.get(" ".join(touches)),
    }
    attributes = {
        "call_target_name": ir.StringAttr.get(kernel.name),
        "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), _TYPED_FFI),
        "backend_config": ir.DictAttr.get(configuration),
        "operand_layouts": ir.ArrayAttr.get([_row_major(operand.type) for operand in operands]),
        "result_layouts": ir.ArrayAttr.get(list(map(_row_major, results))),
    }
    if aliases := aliased_buffers(kernel):
        attributes["output_operand_aliases"] = ir.ArrayAttr.get(
            [stablehlo.OutputOperandAlias.get([new] * (len(results) > 1), old, []) for new, old in aliases.items()]
        )
    return ir.Operation.create("stablehlo.custom_call", list(results), list(operands), attributes)


def aliased_buffers(kernel: Kernel) -> dict[int, int]:
    """The call's results that take an operand's buffer, with that operand."""
    return {kernel.buffers_of(new)[0]: kernel.buffers_of(old)[0] for new, old in kernel.binding.aliases}


def buffers(kernel: Kernel) -> tuple[list[Array], list[Array]]:
    """The call's operands, and its results."""
    parts = [[x._replace(size=x.size // n)] * n for x, n in zip(kernel.arrays, kernel.binding.buffers, strict=True)]
    operands, results = (
        [part for array in side for part in array]
        for side in (parts[: len(kernel.operands)], parts[len(kernel.operands) :])
    )
    return operands, results + [Array("ui8", 1, results[0].bytes)] * kernel.binding.spares


def element_of(array: Array) -> str:
    return array.element if array.parts == 1 else f"complex<{array.element}>"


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
    wanted = [[(x.size, element_of(x)) for x in side] for side in buffers(kernel)]
    found = [[(prod(x.type.shape), str(x.type.element_type)) for x in side] for side in (call.operands, call.results)]
    configuration = str(call.attributes["backend_config"]) if "backend_config" in call.attributes else ""
    has_devices = re.fullmatch(r"\{devices = [1-9]\d* : i64, touches = .*\}", configuration)
    if not has_devices or found != wanted:
        raise ValueError(f"the call of @{name} does not fit that kernel")


def declared_in(module: ir.Module) -> list[Kernel]:
    return [formats.parsed(text) for text in texts_in(module)]
