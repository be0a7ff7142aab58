"""Compiles a kernel to PTX, which the driver assembles for its own GPU."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

from hlotool.kernels import compiling
from hlotool.kernels.description import Kernel
from hlotool.kernels.gpu import assembler
from hlotool.kernels.gpu.blocks import write_block
from hlotool.kernels.gpu.schedule import schedule
from hlotool.kernels.gpu.threads import ThreadCode

_MOST_BLOCKS = 16  # on a multiprocessor
_ALL_SHARED_BYTES = {"sm_90": 228 << 10, "sm_100": 228 << 10}  # where that is more than one block is allowed
_RESIDENT_THREADS = (1024, 768, 512, 256)  # which leave 64, 80, 128 and 255 registers to each
_USUALLY_ENOUGH = 512


@dataclass(frozen=True)
class Launch:
    ptx: str
    blocks: int
    threads: int
    shared_bytes: int


def machine() -> Any:
    """Every driver that knows an A100 reads this version of PTX, and a T4 has all its instructions."""
    return compiling.target("nvptx64-nvidia-cuda", "sm_75", "+ptx70")


@lru_cache(64)
def compiled(kernel: Kernel, most_shared_bytes: int, architecture: str) -> Launch:
    """Its parameters are the operands, and then the result.

    Blocks that share a multiprocessor hide each other's waiting, so it asks for as many as spill no register.
    """
    all_shared = _ALL_SHARED_BYTES.get(architecture, most_shared_bytes)
    if assembler.ptxas(architecture) is None:
        return next(_variants(kernel, most_shared_bytes, all_shared, (_USUALLY_ENOUGH,)))
    spilling = None
    for launch in _variants(kernel, most_shared_bytes, all_shared, _RESIDENT_THREADS):
        with suppress(ChildProcessError):  # ptxas 12.9 can crash when registers are scarce, and so could a driver
            if not assembler.assembled(launch.ptx, architecture).spilled_bytes:
                return launch
            spilling = launch
    if spilling is None:
        raise ChildProcessError(f"ptxas crashes on the kernel for {kernel}")
    return spilling


def _variants(kernel: Kernel, shared_bytes: int, all_shared: int, resident: tuple[int, ...]) -> Iterator[Launch]:
    """Each leaves a thread more registers, or needs fewer."""
    plan = schedule(kernel, shared_bytes)
    code = ThreadCode(kernel.name, len(kernel.loads) + 1, plan.threads)
    used = write_block(code, kernel, plan, shared_bytes)
    with compiling.lock:
        head, body = machine().emit_assembly(compiling.tidied(machine(), str(code.module))).split("\n{\n", 1)
    most = min(all_shared // (used or 1), _MOST_BLOCKS)
    for at_once in dict.fromkeys(min(max(threads // plan.threads, 1), most) for threads in resident):
        yield Launch(f"{head}\n.minnctapersm {at_once}\n{{\n{body}", plan.blocks, plan.threads, used)
    if used and prod(plan.tile) > 1:
        yield from _variants(kernel, used * 3 // 4, all_shared, resident)
