"""Runs kernels outside XLA, on arrays that end at pages which may not be touched."""

import ctypes
import mmap
from dataclasses import replace

import numpy as np
from llvmlite import ir
from support import plan_with

from hlotool.kernels.cpu import machine
from hlotool.kernels.cpu.tiles import write_tiles
from hlotool.rewrite.kernels.fuse_ffts import fuse_ffts

_libc = ctypes.CDLL(None)
_NO_ACCESS = 0


def with_kernels():
    """A plan in which no other rewrite fires."""
    return replace(plan_with(smallest_kernel_bytes=1), only=frozenset([fuse_ffts.name]))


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


def compiled(kernel, vector_bytes=None):
    """A function of a list of operands and a list of results. LLVM splits vectors that the host lacks."""
    target = replace(machine.host(), vector_bytes=vector_bytes or machine.host().vector_bytes)
    library = machine.linked(machine.object_code(kernel, target))
    tiles, work_bytes, _ = write_tiles(ir.Module(), kernel, target.vector_bytes)

    def run(operands, results):
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)(library["run_tiles"])
        lists = [(ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays)) for arrays in (operands, results)]
        work = guarded(np.zeros(work_bytes, np.uint8))
        function(*lists, work.ctypes.data, 0, tiles)

    return run
