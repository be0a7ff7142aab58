"""`hlotool.jit`, which stands in for `jax.jit`, and `hlotool.export`."""

import functools
import inspect
import os
import types
from collections.abc import Callable
from typing import Any

import jax

from hlotool.api.jits import Jits
from hlotool.errors import Declined
from hlotool.settings import DEFAULT_BUDGET, Settings, absolute, is_set
from hlotool.xla.intercepting import dispatch, hook
from hlotool.xla.internals import frames

frames.hide(__file__)


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    exact: bool = False,
    overlap: bool = False,
    kernels: bool | None = None,
    verify: bool = False,
    tune: bool = False,
    tune_budget: float = DEFAULT_BUDGET,
    tactics: str | os.PathLike[str] | None = None,
    strict_tactics: bool = False,
    cache: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    version: str | None = None,
    **jit_options: Any,
) -> Any:
    """Like `jax.jit`, and runs the cheapest of the program and its rewrites.

    Use it as `@jit`, `@jit(donate_argnums=0)` or `jit(f, ...)`, with any argument of `jax.jit`.
    With HLOTOOL_DISABLE=1 in the environment it returns what `jax.jit` returns.

    Args:
        exact: allow only rewrites that reorder no arithmetic.
        overlap: on GPUs, cut exchanges into chunks that can be sent while others compute. Time it first.
        kernels: whether to generate FFT and stencil kernels. By default they are used where they win.
        verify: on the first call of each signature, also run the original, and raise if the results differ.
        tune: choose by timing on the first call, not by counts.
        tune_budget: the seconds after which tuning tries nothing new.
        tactics: a tactic file to build from. With `tune`, programs that it lacks are added to it.
        strict_tactics: fail on any site that the file does not pin.
        cache: whether to keep plans and executables on disk.
        cache_dir: where. The default is HLOTOOL_CACHE_DIR, or the platform's folder for caches.
        version: start later processes with no tracing. Change it when a global that the function reads changes.
    """
    if not isinstance(version, str | None):
        raise TypeError(f"version must be a string, not {type(version).__name__}")
    settings = Settings(
        exact,
        overlap,
        tune,
        tune_budget,
        absolute(tactics),
        strict_tactics,
        cache,
        absolute(cache_dir),
        verify,
        kernels,
    )

    def decorate(fun: Callable[..., Any]) -> Any:
        if is_set("HLOTOOL_DISABLE"):
            return jax.jit(fun, **jit_options)
        return _Function(fun, jit_options, settings, version)

    return decorate if fun is None else decorate(fun)


def export(lowered: Any) -> str:
    """StableHLO text for `hlotool optimize`, from the `.lower(...)` of `jax.jit` or `hlotool.jit`.

    Partitioning rules written in Python, such as jaxDecomp's, cannot be saved. If the program has any,
    the text holds it with those rules already applied, for the devices that it was lowered for.
    """
    if not isinstance(lowered, jax.stages.Lowered):
        raise TypeError(f"export takes the result of jax.jit(f).lower(*args), not a {type(lowered).__name__}")
    from hlotool.driver import partitioning  # it is slow to import

    module: Any = lowered.compiler_ir("stablehlo")
    if partitioning.has_partitioning_callback(module):
        hook.SEAM.require()
        try:
            module = partitioning.partitioned(module, hook.request_of(lowered))
        except Declined as reason:
            raise ValueError(f"cannot export this program partitioned: {reason}") from None
    return module.operation.get_asm(enable_debug_info=True)


class _Function:
    # As a slot, `__call__` goes straight to C++ and adds no frame. Wrappers copy `__dict__`, so it has none of these.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_jits", "_recipe")

    def __init__(
        self, fun: Callable[..., Any], jit_options: dict[str, Any], settings: Settings, version: str | None
    ) -> None:
        self._recipe = fun, jit_options, settings, version
        self._jits = Jits(fun, jit_options, settings, version)
        self.__call__ = dispatch.with_miss(self._jits.called, frames.boundary(self._jits.on_miss))
        vars(self).update(item for item in getattr(fun, "__dict__", {}).items() if not hasattr(_Function, item[0]))
        functools.update_wrapper(self, self._jits.named, updated=())
        self.__wrapped__ = fun

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Function, self._recipe

    def __deepcopy__(self, memo: Any = None) -> "_Function":
        """Like any function, it is its own copy."""
        return self

    __copy__ = __deepcopy__

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<hlotool.jit of {self.__wrapped__!r}>"

    def __hlotool_contents__(self) -> list[Any]:
        return [self._jits.named]

    @frames.boundary
    def trace(self, /, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        return self._jits.ahead_of_time().trace(*args, **kwargs)

    @frames.boundary
    def lower(self, /, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        """Its text is the program as traced. Rewrites are chosen by compiling them, so they show in `compile()`."""
        return self._jits.ahead_of_time().lower(*args, **kwargs)

    def report(self, /, *args: Any, **kwargs: Any) -> Any:
        """Before and after for these arguments, which may be shapes. It prints, saves, and shows in notebooks.

        `profile=True` also runs both programs, and shows their time by source line. `savings=True` counts what each
        rewrite saved, at one compilation each. A parameter of the function with either name keeps its meaning.
        """
        from hlotool.api import reporting  # few calls need it, and it is slow to import

        return reporting.report(self._jits, args, kwargs)

    @frames.boundary
    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jits.plain.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        """Forgets traces and loaded executables. The disk keeps its entries."""
        self._jits.clear()
