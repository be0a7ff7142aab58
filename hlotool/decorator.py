"""`hlotool.jit`, which stands in for `jax.jit`."""

import functools
import os
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax

from hlotool import pipeline
from hlotool.xla import dispatch
from hlotool.xla.compiler import LoweredCompiler


def jit(fun: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Like `jax.jit`, and runs the cheapest of the program and its rewrites.

    Use it as `@jit`, `@jit(donate_argnums=0)` or `jit(f, ...)`, with any argument of `jax.jit`.
    With HLOTOOL_DISABLE=1 in the environment it returns what `jax.jit` returns.
    """
    if fun is None:
        return functools.partial(jit, **options)
    jitted = jax.jit(fun, **options)
    if os.environ.get("HLOTOOL_DISABLE", "").lower() not in ("", "0", "false"):
        return jitted
    return _Function(fun, jitted)


class _Function:
    def __init__(self, fun: Callable[..., Any], jitted: Any) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._jitted = jitted
        self._call = dispatch.dispatcher(jitted, _compile)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<hlotool.jit of {self.__wrapped__!r}>"  # type: ignore[attr-defined]

    def trace(self, /, *args: Any, **kwargs: Any) -> "_Traced":
        return _Traced(self._jitted.trace(*args, **kwargs))

    def lower(self, /, *args: Any, **kwargs: Any) -> "_Lowered":
        return _Lowered(self._jitted.lower(*args, **kwargs))

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        self._jitted.clear_cache()
        self._call = dispatch.dispatcher(self._jitted, _compile)


class _Stage:
    """One of JAX's stages, except that the next stage is hlotool's."""

    def __init__(self, stage: Any) -> None:
        self._stage = stage

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stage"), name)


class _Traced(_Stage):
    def lower(self, **options: Any) -> "_Lowered":
        return _Lowered(self._stage.lower(**options))


class _Lowered(_Stage):
    """Its text is the program as traced. Rewrites are chosen by compiling them, so they show in `compile()`."""

    def compile(
        self, compiler_options: Mapping[str, Any] | None = None, *, device_assignment: tuple[Any, ...] | None = None
    ) -> jax.stages.Compiled:
        return _compile(self._stage, compiler_options, device_assignment)


def _compile(
    lowered: jax.stages.Lowered,
    options: Mapping[str, Any] | None = None,
    device_assignment: tuple[Any, ...] | None = None,
) -> jax.stages.Compiled:
    compiler = LoweredCompiler(lowered, options, device_assignment)
    if not compiler.has_devices:
        return compiler.compile(compiler.module)  # JAX says what is missing
    return pipeline.optimize(compiler.module, compiler).chosen.executable
