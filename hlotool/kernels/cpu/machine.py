"""Compiles a kernel to object code for a CPU, and links that into this process."""

import ctypes
import io
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from hlotool.kernels import compiling
from hlotool.kernels.cpu import libmvec
from hlotool.kernels.cpu.host import Machine, host
from hlotool.kernels.description import Kernel
from hlotool.kernels.stencils.description import Stencil

_BYTES_PER_THREAD = 128 << 10  # less takes no longer than waking a thread
_HUGE_PAGE_BYTES = 2 << 20
_LENGTH_BYTES = 4
_numbers = count()
_shared: dict[tuple[str, "Machine"], bytes] = {}


def object_code(kernel: Kernel, schedule: Any, machine: Machine) -> bytes:
    """Its own object file, the handler's and its callees', each after its length. Only the first is compiled anew."""
    from llvmlite import ir  # a warm start only links

    from hlotool.kernels.cpu.tiles import write_tiles
    from hlotool.kernels.stencils import cpu_tiles
    from hlotool.kernels.stencils.halos import loops_of

    module = ir.Module()
    callees: dict[str, Any] = {}
    if isinstance(kernel, Stencil):
        tiles, work_bytes = cpu_tiles.write_tiles(module, kernel, schedule)
        size = int(kernel.points * sum(loop.weight for loop in loops_of(kernel)) / 4)  # the bytes of a like FFT
    else:
        tiles, work_bytes, callees = write_tiles(module, kernel, schedule)
        size = kernel.points * max(array.item_bytes for array in kernel.arrays)
    most_threads = min(tiles, size // _BYTES_PER_THREAD)
    advised = list(_advised_bytes(kernel))
    sizes = ir.GlobalVariable(
        module, ir.ArrayType(ir.IntType(64), 3 + len(advised)), "sizes"
    )  # in the order of handler.ll
    sizes.initializer, sizes.global_constant = sizes.value_type([tiles, work_bytes, most_threads, *advised]), True
    for name, write in callees.items():
        if (name, machine) not in _shared:
            write(own := ir.Module())
            _shared[name, machine] = _compiled(str(own), machine)
    objects = [_compiled(str(module), machine), _handler(machine), *(_shared[name, machine] for name in callees)]
    return b"".join(len(each).to_bytes(_LENGTH_BYTES) + each for each in objects)


def _advised_bytes(kernel: Kernel) -> Iterator[int]:
    """For each of the call's results, how much of it should ask for huge pages."""
    counts, taken = kernel.binding.buffers, dict(kernel.binding.aliases)
    results = [*range(len(kernel.operands), len(counts))]
    for array in [*(x for x in results for _ in range(counts[x])), *results[:1] * kernel.binding.spares]:
        size = kernel.arrays[array].bytes
        yield size // counts[array] if array not in taken and size > _HUGE_PAGE_BYTES else 0


def objects_in(code: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(code)
    while length := int.from_bytes(stream.read(_LENGTH_BYTES)):
        yield stream.read(length)


@cache
def _handler(machine: Machine) -> bytes:
    return _compiled(files(__package__).joinpath("handler.ll").read_text(), machine)


def _compiled(text: str, machine: Machine) -> bytes:
    from hlotool.kernels.cpu import functions  # a warm start only links

    library = functions.definitions(text, machine.vector_functions, machine.features)
    with compiling.lock:
        target = compiling.target(machine.triple, machine.processor, machine.features)
        return target.emit_object(compiling.tidied(target, text, library))


def linked(code: bytes) -> Any:
    """A library that has `run_tiles` and `sizes`. Its code stays for as long as it does."""
    own, _, *callees = objects_in(code)
    return _linked([own, *callees], ["run_tiles", "sizes"], libmvec.addresses_for(code))


def linked_handler(host_facts: ctypes.Structure, kernel: ctypes.Array[ctypes.c_void_p], code: bytes | None) -> Any:
    """A library whose `handler` runs what `kernel` will point at. A kernel's stored code spares compiling one."""
    handler = list(objects_in(code))[1] if code else _handler(host())
    imported = {"host": ctypes.addressof(host_facts), "kernel": ctypes.addressof(kernel)}
    return _linked([handler], ["handler"], imported)


def _linked(objects: list[bytes], exported: list[str], imported: dict[str, int]) -> Any:
    builder = llvm.JITLibraryBuilder().add_current_process()
    for each in objects:
        builder.add_object_img(each)
    for name in exported:
        builder.export_symbol(name)
    for name, address in imported.items():
        builder.import_symbol(name, address)
    with compiling.lock:
        return builder.link(jit(), f"kernel{next(_numbers)}")


@cache
def jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)
