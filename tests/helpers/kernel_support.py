"""Runs kernels outside XLA, on arrays that end at pages which may not be touched."""

import ctypes
import mmap
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from support import check, plan_with, rewrite_module

from checks import kernels_alone
from checks.gpu import kernels as gpu_kernels
from hlotool.ir import Kind
from hlotool.kernels import calls
from hlotool.kernels.cpu import machine
from hlotool.kernels.cpu.backend import CpuBackend
from hlotool.rewrite.passes import WITH_KERNELS
from hlotool.xla.compiling.lowered import LoweredCompiler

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
    chosen = chosen or CpuBackend().chosen(kernel.with_knobs(f"bits={8 * vector_bytes}") if vector_bytes else kernel)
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


def fused(function, *args, **options):
    return check(function, *args, using=with_kernels(), **options)


def kernels_in(rewritten):
    return [node.call.kernel for node in rewritten.nodes(Kind.KERNEL)]


def transforms(rewritten):
    return [[(dft.type, dft.length) for dft in kernel.transforms] for kernel in kernels_in(rewritten)]


def other_work(rewritten, size):
    """The ops outside kernels that touch an array of this size."""
    idle = (Kind.KERNEL, Kind.RESULT, Kind.RESHAPE)
    return [node.kind for node in rewritten.after.walk() if node.kind not in idle and node.type.size >= size]


def on_both(function, *args, **options):
    """Like `fused`. The kernels that a GPU gets also run, in the simulator."""
    for kernel in gpu_kernels.kernels_of(function, *args):
        gpu_kernels.simulated(kernel)
    return fused(function, *args, **options)


def both_ways(function, *args, **jit_options):
    """The rewriting, its executable and that of jax.jit."""
    compiler = LoweredCompiler(jax.jit(function, **jit_options).lower(*args))
    rewritten, module = rewrite_module(compiler.module, with_kernels())
    return rewritten, compiler.compile(module), compiler.compile(compiler.module)


def assert_alike(actual, expected, tolerance=2e-5):
    """Element by element, with infinities and NaN in the same places."""
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        got, wanted = np.asarray(got), np.asarray(wanted)
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(got), part(wanted), rtol=tolerance, atol=1e-36)
