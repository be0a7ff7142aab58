"""The jitted functions behind one `hlotool.jit`, and which of them a call gets."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax

from hlotool import fallback
from hlotool.api import saved_executables, serving
from hlotool.building.recent import Recent
from hlotool.settings import Settings
from hlotool.xla.intercepting import calls, dispatch, hook
from hlotool.xla.intercepting.calls import JitCall
from hlotool.xla.intercepting.request import Request
from hlotool.xla.internals import frames

if TYPE_CHECKING:
    from hlotool.building.versioned import Versioned

frames.hide(__file__)


class Jits:
    """Jits of one function that share their traces. All but `plain` carry a ticket, so hlotool compiles them."""

    def __init__(
        self, fun: Callable[..., Any], jit_options: dict[str, Any], settings: Settings, version: str | None
    ) -> None:
        self.settings, self.recent = settings, Recent()
        saved_executables.cache_folders.add(settings.cache_dir)
        self.named = jax.jit(fun, **jit_options)  # it is never called, and JAX checks the arguments
        # JAX keeps an executable for as long as its function lives, and `fun` may outlive this object.
        self._jit = functools.partial(_jit, dispatch.Alias.of(fun), jit_options)
        self._tickets: list[hook.Ticket] = []
        self.plain = self._jit({})
        self.called = self._ticketed()
        # A call must still be verified after `lower().compile()`, so it cannot take that executable.
        self._staged = self._ticketed() if settings.verify else self.called
        self._misses = dispatch.miss_of(self.called), dispatch.miss_of(self.plain)
        self._versioned = None if version is None else self._with_version(version)
        self._has_warned = False

    def ahead_of_time(self) -> Any:
        return self._staged if hook.is_ready() else self.plain

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> JitCall:
        return JitCall(self._jit, args, kwargs)

    def on_miss(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, bool]:
        if dispatch.debugging_mode():
            return dispatch.served_once(self.plain(*args, **kwargs))
        if not _is_top_level():
            self._warn_of_outer_trace()
            return dispatch.served_once(self.plain(*args, **kwargs))  # JAX takes compiler options only at the top
        frames.SEAM.works()
        call = self.call(args, kwargs)
        with call.running():
            if dispatch.SEAM.works() and self._versioned and self._versioned.may_serve():
                return self._versioned.serve(call, self._by_jax)
            return self._by_jax(*args, **kwargs)

    def clear(self) -> None:
        for jitted in (self.plain, self.called, self._staged):
            jitted.clear_cache()
        self.recent.clear()
        if self._versioned:
            self._versioned.cache_clear()

    def _ticketed(self) -> Any:
        self._tickets.append(
            ticket := hook.Ticket.to(functools.partial(_build, self.settings, self.recent, id(self._jit)))
        )
        return self._jit(ticket.option)

    def _by_jax(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, bool]:
        ticketed, plain = self._misses
        return (ticketed if hook.is_ready() else plain)(*args, **kwargs)

    def _with_version(self, version: str) -> "Versioned | None":
        try:
            from hlotool.building.versioned import Versioned  # it is slow to import

            return None if dispatch.SEAM.fault else Versioned(self.named, self.called, version, self.settings)
        except Exception as error:
            fallback.tell(fallback.reason_for("preparing a warm start", error), error, "It is traced on each start.")
            return None

    def _warn_of_outer_trace(self) -> None:
        if self._has_warned or hook.has_default() or hook.SEAM.is_lost or not frames.loses_rewrites():
            return
        self._has_warned = True
        message = (
            f"hlotool: rewrites do not apply to {self.named.__name__} here, because it is called under a JAX "
            "transformation, such as jit, grad, vmap, scan or shard_map. It runs as under jax.jit. Put hlotool.jit "
            "on the outermost function: write hlotool.jit(jax.grad(f)), not jax.grad(hlotool.jit(f)). "
            "Or call hlotool.enable(), which covers every program."
        )
        warnings.warn(message, UserWarning, frames.users_stacklevel())


def _is_top_level() -> bool:
    try:
        return dispatch.is_top_level()
    except Exception as error:
        hook.SEAM.lose(error)
        return False


def _jit(fun: Callable[..., Any], jit_options: dict[str, Any], extra: Mapping[str, Any]) -> Any:
    options = {**(jit_options.get("compiler_options") or {}), **extra}
    return jax.jit(fun, **{**jit_options, "compiler_options": options or None})


def _build(settings: Settings, recent: Recent, jit_id: int, request: Request) -> Any:
    """JAX's caches hold this, so it must not hold the function. Another function's trace may be compiling this one."""
    call = calls.current()
    is_own = isinstance(call, JitCall) and id(call.jit) == jit_id
    return serving.serve(settings, request, call if is_own else None, recent=recent)
