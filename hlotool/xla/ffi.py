"""Registers generated kernels with XLA's CPU runtime. An executable holds only their names."""

import ctypes
import mmap
import re
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jax

from hlotool.kernels.description import Kernel
from hlotool.target import cores
from hlotool.xla.private import Moved

# The fields that kernels/cpu/handler.ll reaches, after `struct_size`, with those before them.
_FIELDS = {
    "CallFrame": "extension_start api ctx stage args rets attrs future",
    "Args": "extension_start size types args",
    "Rets": "extension_start size types rets",
    "Attrs": "extension_start size types names attrs",
    "Buffer": "extension_start dtype data",
    "Metadata": "api_version traits",
    "Api_Version": "extension_start major_version minor_version",
    "Api": r"extension_start api_version internal_api \w+_Create \w+ \w+_Destroy (\w+ ){8}"
    r"\w+_Schedule \w+_NumThreads \w+_Future_Create \w+_SetAvailable",
    "Error_Create_Args": "extension_start message errc",
    "ThreadPool_Schedule_Args": "extension_start ctx task data",
    "ThreadPool_NumThreads_Args": "extension_start ctx num_threads",
    "Future_Create_Args": "extension_start future",
    "Future_SetAvailable_Args": "extension_start future",
}


class _Host(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_int32),
        ("minor", ctypes.c_int32),
        ("cores", ctypes.c_int64),
        ("huge_pages", ctypes.c_int32),
    )


@dataclass
class _Registered:
    addresses: ctypes.Array[ctypes.c_void_p]  # that its handler reads
    libraries: list[Any]  # XLA never forgets a handler, so these are never freed
    code: bytes | None = None


_registered: dict[str, _Registered] = {}
_announcing, _generating = threading.Lock(), threading.Lock()


def announce(kernel: Kernel, code: bytes | None = None) -> _Registered:
    """Lets XLA compile calls of it. They may run once it is registered."""
    from hlotool.kernels.cpu import machine

    with _announcing:
        if (name := kernel.name) not in _registered:
            addresses = (ctypes.c_void_p * 2)()
            library = machine.linked_handler(host_facts(), addresses, code)
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(library["handler"])), platform="cpu")
            _registered[name] = _Registered(addresses, [library])
        return _registered[name]


def register(kernel: Kernel, code: bytes | None = None) -> bytes:
    """Generates its object code unless that is given, and returns it."""
    from hlotool.kernels.cpu import machine

    entry = announce(kernel, code)
    with _generating:
        if entry.code is None:
            code = code or machine.object_code(kernel, machine.host())
            entry.libraries.append(library := machine.linked(code))
            entry.addresses[:], entry.code = [library["run_tiles"], library["sizes"]], code
        return entry.code


@cache
def host_facts() -> _Host:
    """Raises if the header that ships with jaxlib lays a struct out in another way."""
    header = re.sub(r"//.*", "", Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text())
    for name, fields in _FIELDS.items():
        body = re.search(rf"struct XLA_FFI_{name} \{{(.*?)\}}", header, re.DOTALL)
        found = " ".join(re.findall(r"(\w+)\)?;", body[1] if body else ""))
        if not re.match(rf"struct_size {fields}\b", found):
            raise Moved(f"XLA_FFI_{name} has other fields")
    version = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header))
    if version["MAJOR"] != "0":
        raise Moved(f"XLA's FFI has version {version['MAJOR']}")
    return _Host(0, int(version["MINOR"]), cores(), getattr(mmap, "MADV_HUGEPAGE", 0))
