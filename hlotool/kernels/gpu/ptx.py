"""Compiles a kernel to PTX, which the driver assembles for its own GPU."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from hlotool.kernels import compiling
from hlotool.kernels.description import Kernel
from hlotool.kernels.gpu import libdevice
from hlotool.kernels.gpu.blocks import write_block
from hlotool.kernels.gpu.threads import ThreadCode
from hlotool.kernels.stencils import gpu_blocks
from hlotool.kernels.stencils.description import Stencil

_MOST_BLOCKS = 16  # on a multiprocessor


@dataclass(frozen=True)
class Launch:
    ptx: str
    blocks: int
    threads: int
    shared_bytes: int


def machine() -> Any:
    """Every driver that knows an A100 reads this version of PTX, and a T4 has all its instructions."""
    return compiling.target("nvptx64-nvidia-cuda", "sm_75", "+ptx70")


def compiled(kernel: Kernel, schedule: Any, all_shared_bytes: int) -> Launch:
    """Its parameters are the operands, and then the results. `all_shared_bytes` are a multiprocessor's."""
    text, used = _assembly(kernel, replace(schedule, resident=0))
    at_once = max(min(schedule.resident // schedule.threads, all_shared_bytes // (used or 1), _MOST_BLOCKS), 1)
    head, body = text.split("\n{\n", 1)
    return Launch(f"{head}\n.minnctapersm {at_once}\n{{\n{body}", schedule.blocks, schedule.threads, used)


@lru_cache(64)
def _assembly(kernel: Kernel, schedule: Any) -> tuple[str, int]:
    code = ThreadCode(kernel.name, len(kernel.arrays), schedule.threads)
    used = (
        gpu_blocks.write_block(code, kernel, schedule)
        if isinstance(kernel, Stencil)
        else write_block(code, kernel, schedule)
    )
    with compiling.lock:
        return machine().emit_assembly(libdevice.linked(machine(), str(code.module))), used
