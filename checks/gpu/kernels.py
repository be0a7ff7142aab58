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
from hlotool.kernels import calls, reference
from hlotool.kernels.description import Array, Kernel
from hlotool.kernels.gpu import assembler
from hlotool.kernels.gpu.backend import GpuBackend
from hlotool.kernels.gpu.ptx import Launch
from hlotool.rewrite.common.context import Plan
from hlotool.rewrite.common.log import Log
from hlotool.rewrite.passes import GENERATING, WITH_KERNELS, apply_plan
from hlotool.target import GPU

PLAN = Plan(replace(GPU, smallest_kernel_bytes=1), only=WITH_KERNELS.union(GENERATING))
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
    backend = GpuBackend(min(GPU.shared_bytes, _SHARED_BYTES[architecture]), architecture)
    return backend.emit(kernel, backend.chosen(kernel))


def simulated(kernel: Kernel, launch: Launch | None = None, operands: list[np.ndarray] | None = None) -> Counts:
    """Runs every block, and raises unless all results are right."""
    counts, taken = [], {old: new for new, old in calls.aliased_buffers(kernel).items()}

    def run(operands: list[np.ndarray], results: list[np.ndarray]) -> list[np.ndarray]:
        arrays = [results[taken[number]] if number in taken else x for number, x in enumerate(operands)]
        counts.append(simulator.run(launch or launch_of(kernel), [*arrays, *results], results=len(results)))
        return results

    kernels_alone.check(kernel, run, operands)
    return counts[0]


def untouched(array: Array) -> np.ndarray:
    """Zeros, of any size."""
    memory = mmap.mmap(-1, array.bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    return np.frombuffer(memory, reference.dtype_of(array))


def sampled(kernel: Kernel, blocks: int = 8) -> Counts:
    """Runs a few blocks on zeros, which is enough to count. The arrays may be larger than this machine's memory."""
    launch, arrays = launch_of(kernel), list(map(untouched, kernel.arrays))
    for new, old in kernel.binding.aliases:
        arrays[new] = arrays[old]
    numbers = np.random.default_rng(0).choice(launch.blocks, min(blocks, launch.blocks), replace=False)
    return simulator.run(launch, arrays, numbers.tolist(), len(kernel.results))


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
