"""Runs kernels outside XLA, on arrays that end at pages which may not be touched."""

import ctypes
import mmap
from dataclasses import replace
from functools import partial

import numpy as np
from support import plan_with

from checks import kernels_alone
from hlotool.kernels import calls
from hlotool.kernels.cpu import machine
from hlotool.kernels.cpu.backend import CpuBackend
from hlotool.rewrite.passes import WITH_KERNELS

_libc = ctypes.CDLL(None)
_NO_ACCESS = 0


def with_kernels():
    """A plan in which no other rewrite fires."""
    return replace(plan_with(smallest_kernel_bytes=1), only=WITH_KERNELS)


def guarded(values, at_end=True):
    """A copy that touches a forbidden page with its last byte, or else with its first."""
    values, page = np.ascontiguousarray(values), mmap.PAGESIZE
    inside = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for start in (0, page + inside):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), _NO_ACCESS) == 0
    first = page + (inside - values.nbytes) * at_end
    copy = memory[first : first + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def compiled(kernel, vector_bytes=None, chosen=None):
    """A function of a list of operands and a list of results. LLVM splits vectors that the host lacks."""
    chosen = chosen or CpuBackend().chosen(
        replace(kernel, knobs=f"bits={8 * vector_bytes}") if vector_bytes else kernel
    )
    library = machine.linked(machine.object_code(kernel, chosen, machine.host()))
    tiles, work_bytes = (ctypes.c_int64 * 2).from_address(library["sizes"])

    def run(operands, results):
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)(library["run_tiles"])
        lists = [(ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays)) for arrays in (operands, results)]
        work = guarded(np.zeros(work_bytes or 64, np.uint8))
        function(*lists, work.ctypes.data, 0, tiles)

    return run


def check_alone(kernel, vector_bytes=None, operands=None, chosen=None):
    """Against the interpreter, with guard pages on either side. A result that takes a buffer really does."""
    function, taken = compiled(kernel, vector_bytes, chosen), calls.aliased_buffers(kernel)

    def run(operands, before, at_end):
        operands, results = ([guarded(x, at_end) for x in side] for side in (operands, before))
        results = [operands[taken[place]] if place in taken else x for place, x in enumerate(results)]
        function(operands, results)
        return results

    for at_end in (False, True):
        kernels_alone.check(kernel, partial(run, at_end=at_end), operands)
