"""The executables of one function, by call signature. Repeated calls take the C++ path that `jax.jit` takes."""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from jax._src import config, core, tree_util, util
from jax._src.interpreters import pxla
from jax._src.lib import _jax

from hlotool.xla import frames
from hlotool.xla.calls import Call, Loaded, Refused

frames.hide(__file__)

MOST_LOADED = 256  # for each function


def _is_debugging() -> bool:
    """JAX's debugging modes run or check the traced program, not a compiled one."""
    modes = (config.disable_jit, config.debug_nans, config.debug_infs, config.debug_key_reuse, config.enable_pgle)
    return any(mode.value for mode in modes)


class Dispatcher:
    """`load` runs once for each signature, and returns None to leave that one to JAX."""

    def __init__(self, jitted: Any, load: Callable[[Call], Loaded | None]) -> None:
        self._jitted, self._load, self._capacity = jitted, load, MOST_LOADED
        self._loaded: OrderedDict[Hashable, Loaded | None] = OrderedDict()
        self._loading: dict[Hashable, threading.RLock] = {}
        self._lock = threading.Lock()
        self._has_warned = False
        # A shared one would serve jax.jit's executable.
        self._fast_paths = _jax.PjitFunctionCache(capacity=self._capacity)
        function, info = jitted._fun, jitted._jit_info
        self.call = _jax.pjit(
            jitted.__name__,
            function,
            self._on_miss,
            info.static_argnums,
            info.static_argnames,
            pxla.JitGlobalCppCacheKeys(),
            tree_util.dispatch_registry,
            pxla.cc_shard_arg,
            self._fast_paths,
        )
        # debug_nans can be turned on after a signature has its fast path. JAX then reruns this op by op.
        self.call._fun = function
        util.register_cache(self, "hlotool.jit")

    def cache_clear(self) -> None:
        """`jax.clear_caches()` calls this too."""
        with self._lock:
            self._loaded.clear()
        self.call._clear_cache()

    def cache_info(self) -> None:
        return None

    @frames.boundary
    def _on_miss(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, bool]:
        if not core.trace_state_clean():
            self._warn_of_outer_trace()
        elif not _is_debugging():
            with suppress(Refused):
                call = Call(self._jitted, args, kwargs)
                if loaded := self._find(call):
                    return *loaded.run(call.leaves), False
        return self._jitted(*args, **kwargs), None, False

    def _warn_of_outer_trace(self) -> None:
        if self._has_warned or config.disable_jit.value or not frames.loses_rewrites():
            return
        self._has_warned = True
        message = (
            f"hlotool: rewrites do not apply to {self._jitted.__name__} here, because it is called under a JAX "
            "transformation, such as jit, grad, vmap, scan or shard_map. It runs as under jax.jit. Put hlotool.jit "
            "on the outermost function: write hlotool.jit(jax.grad(f)), not jax.grad(hlotool.jit(f))."
        )
        warnings.warn(message, UserWarning, frames.users_stacklevel())

    def _find(self, call: Call) -> Loaded | None:
        signature = call.signature
        with self._lock:
            loading = self._loading.setdefault(signature, threading.RLock())
        with loading:
            try:
                with self._lock:
                    if signature in self._loaded:
                        self._loaded.move_to_end(signature)
                        return self._loaded[signature]
                loaded = self._load(call)
                self._keep(signature, loaded)
                return loaded
            finally:
                with self._lock:
                    self._loading.pop(signature, None)

    def _keep(self, signature: Hashable, loaded: Loaded | None) -> None:
        with self._lock:
            self._loaded[signature] = loaded
            if len(self._loaded) > self._capacity:
                self._loaded.popitem(last=False)
            is_filling = len(self._loaded) > self._capacity // 2
        if is_filling:
            # C++ then lets go of what was evicted, and shows this cache which signatures are still in use.
            self.call._clear_cache()
