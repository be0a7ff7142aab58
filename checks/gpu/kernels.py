"""Puts one kernel through the simulator and the assembler."""

import mmap
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from checks import kernels_alone
from checks.gpu import simulator
from checks.gpu.memory import Counts, KernelFault
from hlotool.ir import Kind
from hlotool.ir.lift import lift
from hlotool.kernels import reference
from hlotool.kernels.description import Access, Kernel
from hlotool.kernels.gpu import assembler, ptx
from hlotool.kernels.gpu.ptx import Launch
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.kernels.fuse_ffts import fuse_ffts
from hlotool.rewrite.passes import apply_plan
from hlotool.target import GPU

PLAN = Plan(replace(GPU, smallest_kernel_bytes=1), only=frozenset([fuse_ffts.name]))
_SHARED_BYTES = {"sm_75": 64 << 10, "sm_80": 164 << 10, "sm_90": 228 << 10}  # of a multiprocessor
_REGISTERS, _THREADS, _BLOCKS, _RESERVED_BYTES = 1 << 16, 2048, 32, 1 << 10
_NO_RESERVE = 0x4000  # Linux then backs only the pages that are touched


class Footprint(NamedTuple):
    registers: int
    occupancy: float  # the share of a multiprocessor's threads that can be resident


def kernels_of(function: Callable[..., Any], *arguments: Any) -> list[Kernel]:
    module = jax.jit(function).lower(*arguments).compiler_ir()
    with module.context:
        graph = lift(module)
        assert graph is not None
        return [node.call.kernel for node in apply_plan(graph, PLAN, Log()).walk() if node.kind is Kind.KERNEL]


def launch_of(kernel: Kernel, architecture: str = "sm_90") -> Launch:
    return ptx.compiled(kernel, min(GPU.shared_bytes or 0, _SHARED_BYTES[architecture]), architecture)


def simulated(kernel: Kernel, launch: Launch | None = None) -> Counts:
    """Runs every block, and raises unless the whole result is right."""
    counts = []

    def run(operands: list[np.ndarray], result: np.ndarray) -> np.ndarray:
        arrays = [result if number == kernel.overwritten else x for number, x in enumerate(operands)]
        counts.append(simulator.run(launch or launch_of(kernel), [*arrays, result]))
        return result

    kernels_alone.check(kernel, run)
    return counts[0]


def untouched(access: Access) -> np.ndarray:
    """Zeros, of any size."""
    memory = mmap.mmap(-1, access.bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    return np.frombuffer(memory, reference.dtype_of(access))


def sampled(kernel: Kernel, blocks: int = 8) -> Counts:
    """Runs a few blocks on zeros, which is enough to count. The arrays may be larger than this machine's memory."""
    launch, operands = launch_of(kernel), list(map(untouched, kernel.loads))
    result = untouched(kernel.store) if kernel.overwritten is None else operands[kernel.overwritten]
    numbers = np.random.default_rng(0).choice(launch.blocks, min(blocks, launch.blocks), replace=False)
    return simulator.run(launch, [*operands, result], numbers.tolist())


def assembled(kernel: Kernel, architecture: str = "sm_90") -> Footprint:
    """Raises if it spills registers, or has no room for a block."""
    launch = launch_of(kernel, architecture)
    assembly = assembler.assembled(launch.ptx, architecture)
    found = Footprint(assembly.registers, _occupancy(launch, assembly.registers, architecture))
    if assembly.spilled_bytes or not found.occupancy:
        raise KernelFault(f"{kernel} on {architecture}: {assembly}, {found}")
    return found


def _occupancy(launch: Launch, registers: int, architecture: str) -> float:
    blocks = min(
        _REGISTERS // (-(-registers // 8) * 8 * launch.threads),
        _SHARED_BYTES[architecture] // (launch.shared_bytes + _RESERVED_BYTES * (architecture != "sm_75") or 1),
        _THREADS // launch.threads,
        _BLOCKS,
    )
    return blocks * launch.threads / _THREADS
