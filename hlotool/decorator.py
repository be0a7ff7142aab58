"""`hlotool.jit`, which stands in for `jax.jit`, and `hlotool.export`."""

import functools
import os
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax

from hlotool import partitioning, pipeline
from hlotool.errors import Declined
from hlotool.rewrite.plan import Options
from hlotool.xla import dispatch
from hlotool.xla.compiler import LoweredCompiler


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    exact: bool = False,
    overlap: bool = False,
    **jit_options: Any,
) -> Any:
    """Like `jax.jit`, and runs the cheapest of the program and its rewrites.

    Use it as `@jit`, `@jit(donate_argnums=0)` or `jit(f, ...)`, with any argument of `jax.jit`.
    With HLOTOOL_DISABLE=1 in the environment it returns what `jax.jit` returns.

    Args:
        exact: allow only rewrites that reorder no arithmetic.
        overlap: on GPUs, cut exchanges into chunks that can be sent while others compute. Time it first.
    """
    if fun is None:
        return functools.partial(jit, exact=exact, overlap=overlap, **jit_options)
    jitted = jax.jit(fun, **jit_options)
    if os.environ.get("HLOTOOL_DISABLE", "").lower() not in ("", "0", "false"):
        return jitted
    return _Function(fun, jitted, Options(exact, overlap))


def export(lowered: Any) -> str:
    """StableHLO text for `hlotool optimize`, from the `.lower(...)` of `jax.jit` or `hlotool.jit`.

    Partitioning rules written in Python, such as jaxDecomp's, cannot be saved. If the program has any,
    the text holds it with those rules already applied, for the devices that it was lowered for.
    """
    if not isinstance(lowered, jax.stages.Lowered | _Lowered):
        raise TypeError(f"export takes the result of jax.jit(f).lower(*args), not a {type(lowered).__name__}")
    compiler = LoweredCompiler(lowered)
    module = compiler.module
    if partitioning.has_partitioning_callback(module):
        try:
            module = partitioning.partitioned(module, compiler)
        except Declined as reason:
            raise ValueError(f"cannot export this program partitioned: {reason}") from None
    return module.operation.get_asm(enable_debug_info=True)


class _Function:
    def __init__(self, fun: Callable[..., Any], jitted: Any, options: Options) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._jitted = jitted
        self._options = options
        self._call = dispatch.dispatcher(jitted, functools.partial(_compile, options))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<hlotool.jit of {self.__wrapped__!r}>"  # type: ignore[attr-defined]

    def trace(self, /, *args: Any, **kwargs: Any) -> "_Traced":
        return _Traced(self._jitted.trace(*args, **kwargs), self._options)

    def lower(self, /, *args: Any, **kwargs: Any) -> "_Lowered":
        return _Lowered(self._jitted.lower(*args, **kwargs), self._options)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        self._jitted.clear_cache()
        self._call = dispatch.dispatcher(self._jitted, functools.partial(_compile, self._options))


class _Stage:
    """One of JAX's stages, except that the next stage is hlotool's."""

    def __init__(self, stage: Any, options: Options) -> None:
        self._stage = stage
        self._options = options

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stage"), name)


class _Traced(_Stage):
    def lower(self, **options: Any) -> "_Lowered":
        return _Lowered(self._stage.lower(**options), self._options)


class _Lowered(_Stage):
    """Its text is the program as traced. Rewrites are chosen by compiling them, so they show in `compile()`."""

    def compile(
        self,
        compiler_options: Mapping[str, Any] | None = None,
        *,
        device_assignment: tuple[Any, ...] | None = None,
    ) -> jax.stages.Compiled:
        return _compile(self._options, self._stage, compiler_options, device_assignment)


def _compile(
    options: Options,
    lowered: jax.stages.Lowered,
    compiler_options: Mapping[str, Any] | None = None,
    device_assignment: tuple[Any, ...] | None = None,
) -> jax.stages.Compiled:
    compiler = LoweredCompiler(lowered, compiler_options, device_assignment)
    if not compiler.has_devices:
        return compiler.compile(compiler.module)  # JAX says what is missing
    return pipeline.optimize(compiler.module, compiler, options).chosen.executable
