"""Makes distributed FFTs and all-to-all exchanges in JAX faster by rewriting StableHLO.

The names in `__all__` and the command line are public. Every submodule is private.
"""

from typing import TYPE_CHECKING, Any

from hlotool.errors import FallbackWarning

if TYPE_CHECKING:
    from hlotool.decorator import export, jit

__all__ = ["FallbackWarning", "export", "jit"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # The command line must configure JAX before importing it, and `--help` should not wait for it.
    if name in __all__:
        from hlotool import decorator

        return getattr(decorator, name)
    raise AttributeError(f"module 'hlotool' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
