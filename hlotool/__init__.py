"""Makes distributed FFTs and all-to-all exchanges in JAX faster by rewriting StableHLO.

The names in `__all__` and the command line are public. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hlotool.api import startup as _startup
from hlotool.errors import CacheWarning, FallbackWarning, HlotoolError

if TYPE_CHECKING:
    from hlotool.api.decorator import export, jit
    from hlotool.api.enabling import enable
    from hlotool.report.counting import counts

__all__ = ["CacheWarning", "FallbackWarning", "HlotoolError", "counts", "enable", "export", "jit"]
__version__ = "0.1.0"

_HOMES = {"counts": "report.counting", "enable": "api.enabling", "export": "api.decorator", "jit": "api.decorator"}

_startup.prepare()


def __getattr__(name: str) -> Any:
    # The command line must configure JAX before importing it, and `--help` should not wait for it.
    if name not in _HOMES:
        raise AttributeError(f"module 'hlotool' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"hlotool.{_HOMES[name]}"), name)
    except Exception as error:
        if name != "jit":
            raise
        return _startup.plain_jit(error)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
