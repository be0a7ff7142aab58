"""XLA's options that a rewrite needs. They travel in its module, so files, digests and caches hold them too."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from jaxlib.mlir import ir

from hlotool.target import Target

_ATTRIBUTE = "hlotool.xla_options"
_KNOWN = ("xla_gpu_enable_latency_hiding_scheduler", "xla_gpu_use_memcpy_local_p2p")  # a file can set no others


def declare(module: ir.Module, names: Collection[str]) -> None:
    if names := sorted({*names, *_declared(module)}):
        module.operation.attributes[_ATTRIBUTE] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, names)))


def added_to(options: Mapping[str, Any], module: ir.Module, target: Target) -> dict[str, Any]:
    """What the user has set stands."""
    names = _declared(module) if target.platform == "gpu" else []
    return {name: True for name in names if name not in os.environ.get("XLA_FLAGS", "")} | dict(options)


def _declared(module: ir.Module) -> list[str]:
    attributes = module.operation.attributes
    return [name for name in _KNOWN if _ATTRIBUTE in attributes and f'"{name}"' in str(attributes[_ATTRIBUTE])]
