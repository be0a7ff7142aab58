"""Lets JAX load an executable that a user has serialized. It holds only the names of its CPU kernels."""

import functools
import inspect
import re
import sys
from pathlib import Path
from typing import Any

from hlotool.api import import_hook
from hlotool.errors import HlotoolError

_SERIALIZING = "jax.experimental.serialize_executable"
_KERNEL_NAME = re.compile(rb"hlotool_kernel_(?:[A-Z]+_\d+_)*[0-9a-f]{24}")

cache_folders: set[Path | None] = {None}  # that this process was given, and the default one


def watch() -> None:
    import_hook.when_imported(_SERIALIZING, _wrap_loading)


def _wrap_loading() -> None:
    module: Any = sys.modules[_SERIALIZING]
    if (load := getattr(module, "deserialize_and_load", None)) is None:
        return

    @functools.wraps(load)
    def deserialize_and_load(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(load).bind(*args, **kwargs).arguments
        if isinstance(content := given.get("serialized"), bytes | bytearray | memoryview):
            names = {name.decode() for name in _KERNEL_NAME.findall(content)}
            if names and _platform(given.get("backend")) == "cpu":  # PTX is a part of the executable
                _register(names)
        return load(*args, **kwargs)

    module.deserialize_and_load = deserialize_and_load


def _platform(backend: Any) -> str:
    import jax

    return jax.devices(backend)[0].platform


def _register(names: set[str]) -> None:
    from hlotool.cache import object_code  # it is slow to import
    from hlotool.cache.store import Store

    stores = list(dict.fromkeys(map(Store.at, cache_folders.copy())))
    for store in stores:
        names = object_code.register_named(store, names)
    if names:
        raise HlotoolError(
            "this executable calls kernels that hlotool generated, and the cache in "
            f"{' and '.join(sorted(str(store.folder) for store in stores))} does not have them. Set HLOTOOL_CACHE_DIR "
            "to the cache that it was built with, or compile the program again. With kernels=False or --no-kernels, "
            "an executable needs no cache."
        )
