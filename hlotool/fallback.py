"""Tells the user, once, that programs run without hlotool because it failed."""

import sys
import warnings

from hlotool.errors import FallbackWarning, HlotoolError, first_line
from hlotool.settings import is_set

_told: set[str] = set()


def reason_for(step: str, error: Exception) -> str:
    version = getattr(sys.modules.get("jax"), "__version__", "(not imported)")
    return f"{step} failed on jax {version} with {type(error).__name__}: {first_line(error).rstrip('.')}"


def tell(reason: str, cause: Exception | None = None, loss: str = "Programs run as under jax.jit.") -> None:
    """Under HLOTOOL_STRICT it raises, each time."""
    if is_set("HLOTOOL_STRICT"):
        raise HlotoolError(f"{reason}. HLOTOOL_STRICT allows no fallback.") from cause
    warn(reason, loss)


def warn(reason: str, loss: str) -> None:
    if reason not in _told:
        _told.add(reason)
        warnings.warn(f"hlotool: {reason}. {loss}", FallbackWarning, 2)
