"""The executables of one function, by call signature. Repeated calls take the C++ path that `jax.jit` takes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from jax._src import config, core, traceback_util, tree_util, util
from jax._src.interpreters import pxla
from jax._src.lib import _jax

from hlotool.xla.calls import Call, Loaded

traceback_util.register_exclusion(__file__)

MOST_LOADED = 256  # for each function


def _needs_jax_own_path() -> bool:
    """JAX's debugging modes run or check the traced program, not a compiled one."""
    modes = (config.disable_jit, config.debug_nans, config.debug_infs, config.debug_key_reuse, config.enable_pgle)
    return not core.trace_state_clean() or any(mode.value for mode in modes)


class Dispatcher:
    """`load` runs once for each signature, and returns None to leave that one to JAX."""

    def __init__(self, jitted: Any, load: Callable[[Call], Loaded | None]) -> None:
        self._jitted, self._load, self._capacity = jitted, load, MOST_LOADED
        self._loaded: OrderedDict[Hashable, Loaded | None] = OrderedDict()
        self._loading: dict[Hashable, threading.RLock] = {}
        self._lock = threading.Lock()
        # A shared one would serve jax.jit's executable.
        self._fast_paths = _jax.PjitFunctionCache(capacity=self._capacity)
        function, info = jitted._fun, jitted._jit_info
        self.call = _jax.pjit(
            getattr(function, "__name__", "function"),
            function,
            self._on_miss,
            info.static_argnums,
            info.static_argnames,
            pxla.JitGlobalCppCacheKeys(),
            tree_util.dispatch_registry,
            pxla.cc_shard_arg,
            self._fast_paths,
        )
        util.register_cache(self, "hlotool.jit")

    def cache_clear(self) -> None:
        """`jax.clear_caches()` calls this too."""
        with self._lock:
            self._loaded.clear()
        self.call._clear_cache()

    def cache_info(self) -> None:
        return None

    @traceback_util.api_boundary
    def _on_miss(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, bool]:
        try:
            call = None if _needs_jax_own_path() else Call(self._jitted, args, kwargs)
        except Exception:
            call = None  # JAX has its own messages
        if call is None or (loaded := self._find(call)) is None:
            return self._jitted(*args, **kwargs), None, False
        return *loaded.run(call.leaves), False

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
