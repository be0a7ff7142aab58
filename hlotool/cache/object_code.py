"""The cache's entries for generated kernels, and the list of them that goes with an executable."""

import json
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from hlotool.cache.key import Key, digest_of
from hlotool.cache.store import Store
from hlotool.kernels import description, formats
from hlotool.kernels.cpu.host import host
from hlotool.kernels.description import Kernel
from hlotool.xla.custom_calls import ffi

_LISTED = b"hlotool kernels 1\n"  # then a line of JSON, and then the executable


def stored_with(store: Store, kernels: Sequence[Kernel], executable: bytes) -> bytes:
    """The payload of an executable's entry. One that calls no kernel is stored as it is."""
    for kernel in kernels:
        store.put(_key(kernel), str(kernel), ffi.register(kernel))
    listed = json.dumps([kernel.text for kernel in kernels]).encode()
    return b"".join([_LISTED, listed, b"\n", executable]) if kernels else executable


def registered_from(store: Store, payload: bytes) -> bytes:
    """The executable, once XLA has its kernels. Any whose entry is gone is generated again."""
    if not payload.startswith(_LISTED):
        return payload
    _, listed, executable = payload.split(b"\n", 2)
    for kernel in map(formats.parsed, json.loads(listed)):
        _register(store, kernel)
    return executable


def register_named(store: Store, names: set[str]) -> set[str]:
    """Finds kernels in the lists of the stored executables. Gives the names that none has."""
    missing = {name for name in names if not ffi.is_registered(name)}
    for file in store.files():
        if missing and store.begins_with(file, _LISTED) and (payload := store.get(file.digest)):
            for kernel in map(formats.parsed, json.loads(payload.split(b"\n", 2)[1])):
                if kernel.name in missing:
                    _register(store, kernel)
                    missing.remove(kernel.name)
    return missing


def _register(store: Store, kernel: Kernel) -> None:
    stored = store.get(_key(kernel))
    code = ffi.register(kernel, stored)
    if stored is None:
        store.put(_key(kernel), str(kernel), code)


def _key(kernel: Kernel) -> Key:
    return Key("kernel", {"description": kernel.name, "generator": generator(), "processor": processor()})


def processor() -> str:
    return str(host())


@cache
def generator() -> str:
    sources = sorted(path for path in Path(description.__file__).parent.rglob("*") if path.suffix in (".py", ".ll"))
    return f"llvmlite {metadata.version('llvmlite')}, {digest_of(b''.join(map(Path.read_bytes, sources)))}"
