"""Gets a module's generated kernels to XLA, by the back end of its target."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from jaxlib.mlir import ir

from hlotool import background, fallback
from hlotool.errors import HlotoolError, first_line
from hlotool.ir import query
from hlotool.kernels import calls
from hlotool.kernels.backends import Backend, backend_of
from hlotool.kernels.cpu.backend import CpuBackend
from hlotool.kernels.description import Kernel
from hlotool.kernels.gpu.backend import GpuBackend
from hlotool.target import Target
from hlotool.xla.custom_calls import asynchrony, ffi, ptx_calls

LOSS = "FFTs and stencils run as XLA compiles them."


def is_lost(target: Target) -> bool:
    """As far as is known without loading LLVM."""
    return bool(_fault.cache_info().currsize and fault(target))


def works(target: Target) -> bool:
    """If not, it warns once, or raises under HLOTOOL_STRICT."""
    if error := fault(target):
        fallback.tell(fallback.reason_for("generating kernels", error), error, f"{LOSS} See: hlotool doctor")
    return error is None


def fault(target: Target) -> Exception | None:
    return _fault(backend_of(target))


@cache
def _fault(backend: Backend) -> Exception | None:
    try:
        backend.load()
        if isinstance(backend, CpuBackend):
            ffi.host_facts()
    except Exception as error:
        return error
    return None


def outside_executable(module: ir.Module, target: Target) -> list[Kernel]:
    """Those that an executable holds only by name."""
    return calls.declared_in(module) if isinstance(backend_of(target), CpuBackend) else []


@contextmanager
def prepared(module: ir.Module, target: Target) -> Iterator[ir.Module]:
    """What XLA should compile. The module itself stays free of any target. A CPU's kernels are generated meanwhile."""
    if not (kernels := calls.declared_in(module)):
        yield module
        return
    if not target.smallest_kernel_bytes:
        raise HlotoolError(f"this module calls generated kernels, and there are none for {target.description}")
    if error := fault(target):
        raise HlotoolError(f"this module calls generated kernels, which cannot be built: {first_line(error)}")
    if isinstance(backend := backend_of(target), GpuBackend):
        ptx_calls.lower(module := query.copy_of(module), kernels, backend)
        yield module
        return
    for kernel in kernels:
        ffi.announce(kernel)
    with background.running(lambda: register(kernels)) as registered:
        yield asynchrony.with_enough_flops(module, {kernel.name for kernel in kernels})
        registered.result()


def register(kernels: Iterable[Kernel]) -> None:
    """For this host's CPU."""
    for kernel in kernels:
        background.checkpoint()
        ffi.register(kernel)
