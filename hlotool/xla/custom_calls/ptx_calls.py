"""Hands generated kernels to XLA's GPU compiler, as PTX in a custom call. The executable then holds all that it needs.

XLA checks nothing in such a call, and the driver assembles the PTX only at the first run.
"""

from jaxlib.mlir import ir

from hlotool.errors import HlotoolError
from hlotool.ir import query
from hlotool.kernels.description import Kernel
from hlotool.kernels.gpu.backend import GpuBackend

TARGET = "__gpu$xla.gpu.ptx"


def lower(module: ir.Module, kernels: list[Kernel], backend: GpuBackend) -> None:
    by_name = {kernel.name: kernel for kernel in kernels}
    with module.context:
        for call in query.nested(module.operation):
            if kernel := by_name.get(query.call_target(call) or ""):
                touches = call.attributes["backend_config"]["touches"]
                configuration = ir.DictAttr.get({**_configuration(kernel, backend), "touches": touches})
                call.attributes["backend_config"] = ir.StringAttr.get(str(configuration))
                call.attributes["call_target_name"] = ir.StringAttr.get(TARGET)
                del call.attributes["api_version"]


def _configuration(kernel: Kernel, backend: GpuBackend) -> dict[str, ir.Attribute]:
    """Without `output_indices`, the results follow the operands."""
    if not backend.can_schedule(kernel):
        raise HlotoolError(
            "this module's kernels were made for another device. Optimize its original again, for this --target"
        )
    launch = backend.emit(kernel, backend.chosen(kernel))
    texts = {"name": kernel.name, "kernel_type": "ptx", "kernel_data": launch.ptx}
    numbers = {"grid_x": launch.blocks, "block_x": launch.threads, "shared_mem_bytes": launch.shared_bytes}
    numbers |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
    return {
        **{name: ir.StringAttr.get(text) for name, text in texts.items()},
        **{name: ir.IntegerAttr.get(ir.IntegerType.get_signless(32), number) for name, number in numbers.items()},
    }
