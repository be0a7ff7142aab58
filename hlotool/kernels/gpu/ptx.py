"""Compiles a kernel to PTX, which the driver assembles for its own GPU."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hlotool.kernels import compiling
from hlotool.kernels.description import Kernel
from hlotool.kernels.gpu import schedule as schedules
from hlotool.kernels.gpu.blocks import write_block
from hlotool.kernels.gpu.threads import ThreadCode


@dataclass(frozen=True)
class Launch:
    ptx: str
    blocks: int
    threads: int
    shared_bytes: int


def machine() -> Any:
    """Every driver that knows an A100 reads this version of PTX."""
    return compiling.target("nvptx64-nvidia-cuda", "sm_80", "+ptx70")


@lru_cache(64)
def compiled(kernel: Kernel, most_shared_bytes: int) -> Launch:
    """Its parameters are the operands, and then the result."""
    schedule = schedules.schedule(kernel, most_shared_bytes)
    code = ThreadCode(kernel.name, len(kernel.loads) + 1, schedule.threads, schedule.blocks_at_once)
    shared_bytes = write_block(code, kernel, schedule, most_shared_bytes)
    with compiling.lock:
        text = machine().emit_assembly(compiling.tidied(machine(), str(code.module)))
    return Launch(text, schedule.blocks, schedule.threads, shared_bytes)
