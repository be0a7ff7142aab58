"""Calls a chosen executable through the same C++ fast path that `jax.jit` uses."""

import weakref
from collections.abc import Callable
from typing import Any

import jax
from jax._src import config, core, pjit, traceback_util, tree_util
from jax._src.interpreters import pxla
from jax._src.lib import _jax

traceback_util.register_exclusion(__file__)

Compile = Callable[[jax.stages.Lowered], jax.stages.Compiled]


def is_tracing() -> bool:
    return not core.trace_state_clean()


def _needs_jax_own_path() -> bool:
    """JAX's debugging modes run or check the traced program, not a compiled one."""
    modes = (
        config.disable_jit,
        config.debug_nans,
        config.debug_infs,
        config.debug_key_reuse,
        config.enable_pgle,
    )
    return is_tracing() or any(mode.value for mode in modes)


def dispatcher(jitted: Any, compile_lowered: Compile) -> Any:
    """A callable like `jitted`, which runs `compile_lowered` once for each program that JAX lowers."""
    function, info = jitted._fun, jitted._jit_info
    executables: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    @traceback_util.api_boundary
    def on_miss(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool]:
        if _needs_jax_own_path():
            return jitted(*args, **kwargs), None, False
        traced, flat = pjit._infer_params(function, info, args, kwargs)
        if not all(map(_is_data, flat)) or _has_own_types(traced.params["jaxpr"]):
            return jitted(*args, **kwargs), None, False
        lowered = jitted.lower(*args, **kwargs)
        computation = lowered._lowering  # JAX returns the same one for the same program and placement
        if computation not in executables:
            executables[computation] = compile_lowered(lowered)._executable
        executable = executables[computation]
        constants = executable.shard_const_args(computation.const_args)
        outputs = executable.unsafe_call(*constants, *flat)
        jaxpr = traced.params["jaxpr"]
        fast_path = pjit._get_fastpath_data(
            executable, traced.out_tree, flat, outputs, jaxpr.effects, jaxpr.consts, None, constants
        )
        return tree_util.tree_unflatten(traced.out_tree, outputs), fast_path, False

    return _jax.pjit(
        getattr(function, "__name__", "function"),
        function,
        on_miss,
        info.static_argnums,
        info.static_argnames,
        pxla.JitGlobalCppCacheKeys(),
        tree_util.dispatch_registry,
        pxla.cc_shard_arg,
        _jax.PjitFunctionCache(capacity=8192),  # a shared one would serve jax.jit's executable
    )


def _is_data(value: Any) -> bool:
    """JAX has its own messages for a leaked tracer, and for a shape given in place of an array."""
    return not isinstance(value, core.Tracer | jax.ShapeDtypeStruct)


def _has_own_types(jaxpr: Any) -> bool:
    return any(aval.is_high for aval in (*jaxpr.in_avals, *jaxpr.out_avals))
