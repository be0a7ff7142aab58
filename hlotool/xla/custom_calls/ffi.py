"""Registers generated kernels with XLA's CPU runtime. An executable holds only their names."""

import ctypes
import mmap
import threading
from dataclasses import dataclass
from functools import cache

import jax

from hlotool.kernels.cpu.backend import CpuBackend
from hlotool.kernels.description import Kernel
from hlotool.target import cores
from hlotool.xla.custom_calls import ffi_header


class _Host(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_int32),
        ("minor", ctypes.c_int32),
        ("cores", ctypes.c_int64),
        ("huge_pages", ctypes.c_int32),
        ("current_core", ctypes.c_void_p),
    )


@dataclass
class _Registered:
    addresses: ctypes.Array[ctypes.c_void_p]  # that its handler reads
    code: bytes | None = None


_registered: dict[str, _Registered] = {}
_announcing, _generating = threading.Lock(), threading.Lock()


def announce(kernel: Kernel, code: bytes | None = None) -> _Registered:
    """Lets XLA compile calls of it. They may run once it is registered."""
    from hlotool.kernels.cpu import machine

    with _announcing:
        if (name := kernel.name) not in _registered:
            addresses = (ctypes.c_void_p * 2)()
            library = machine.linked_handler(facts := host_facts(), addresses, code)
            _keep_for_ever(library, facts, addresses, machine.jit())
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(library["handler"])), platform="cpu")
            _registered[name] = _Registered(addresses)
        return _registered[name]


def register(kernel: Kernel, code: bytes | None = None) -> bytes:
    """Generates its object code unless that is given, and returns it."""
    from hlotool.kernels.cpu import machine

    entry = announce(kernel, code)
    with _generating:
        if entry.code is None:
            code = code or (backend := CpuBackend()).emit(kernel, backend.chosen(kernel))
            _keep_for_ever(library := machine.linked(code), machine.jit())
            entry.addresses[:], entry.code = [library["run_tiles"], library["sizes"]], code
        return entry.code


def is_registered(name: str) -> bool:
    return name in _registered and _registered[name].code is not None


@cache
def host_facts() -> _Host:
    """Raises if the handler does not fit this jaxlib."""
    libc = ctypes.CDLL(None)
    current_core = ctypes.cast(getattr(libc, "sched_getcpu", libc.getpid), ctypes.c_void_p)  # any number is right
    return _Host(0, ffi_header.claimed_minor(), cores(), getattr(mmap, "MADV_HUGEPAGE", 0), current_core)


def _keep_for_ever(*objects: object) -> None:
    """XLA never forgets a handler, and may still be running one while Python frees its modules at exit."""
    for each in objects:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
