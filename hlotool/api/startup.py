"""What `import hlotool` does, and what `hlotool.jit` is on a JAX under which the rest cannot even be imported."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from hlotool import fallback
from hlotool.api import import_hook, saved_executables
from hlotool.xla.devices import plugin


def prepare() -> None:
    plugin.allow_without_gpu()
    import_hook.when_imported("jax", _import_extensions)
    saved_executables.watch()


def plain_jit(error: Exception) -> Callable[..., Any]:
    import jax

    fallback.tell(fallback.reason_for("starting", error), error)
    known = inspect.signature(jax.jit).parameters

    def jit(fun: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        decorate = functools.partial(jax.jit, **{name: value for name, value in options.items() if name in known})
        return decorate if fun is None else decorate(fun)

    return jit


def _import_extensions() -> None:
    """Imports jax.extend early: it adds settings to every trace's key, so a later import would force recompiles."""
    with contextlib.suppress(Exception):  # the first use of hlotool says so
        importlib.import_module("jax.extend")
