"""Sees the calls of a jitted function that JAX's C++ dispatch cannot serve, and leaves it all the others."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.extend

from hlotool.xla.internals import frames, private
from hlotool.xla.internals.seams import Seam

frames.hide(__file__)

# Takes a call's arguments. Gives its results, what C++ needs to make the next such call alone, and a flag.
Miss = Callable[..., tuple[Any, Any, bool]]

JITTED: Any = type(jax.jit(id))
_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs", "jax_debug_key_reuse")


class Alias(functools.partial[Any]):
    """A function under a new identity, which gives it its own entries in JAX's caches. It adds no frame."""

    function: Callable[..., Any]

    @staticmethod
    def of(function: Callable[..., Any]) -> "Alias":
        alias = Alias(function)
        alias.function = function
        return alias

    @property
    def __signature__(self) -> inspect.Signature:
        """Following the `__wrapped__` of a bound method would find `self` among the parameters."""
        return inspect.signature(self.function)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "function"), name)

    def __repr__(self) -> str:
        return repr(self.function)


def state_of(jitted: Any) -> dict[str, Any]:
    return private.JIT_STATE.of(jitted)()


def miss_of(jitted: Any) -> Miss:
    """The Python function that JAX calls when its C++ dispatch misses."""
    if SEAM.fault:
        return lambda *args, **kwargs: served_once(jitted(*args, **kwargs))
    return state_of(jitted)["cache_miss"]


def served_once(results: Any) -> tuple[Any, Any, bool]:
    """What a `Miss` gives if the next such call should miss too."""
    return results, None, False


def with_miss(jitted: Any, miss: Miss) -> Callable[..., Any]:
    if SEAM.fault:
        return lambda *args, **kwargs: miss(*args, **kwargs)[0]
    return _copy_with_miss(jitted, miss)


def is_top_level() -> bool:
    """Whether a call runs now, and is not part of a trace."""
    current = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return current == jax.extend.core.get_opaque_trace_state()


def debugging_mode() -> str | None:
    """JAX's debugging modes run or check the traced program, not a rewritten one."""
    return next((mode for mode in _DEBUGGING if getattr(jax.config, mode, False)), None)


def _copy_with_miss(jitted: Any, miss: Miss) -> Callable[..., Any]:
    """A jitted function can be pickled, so it can be made again with one part replaced."""
    copy = JITTED.__new__(JITTED)
    copy.__setstate__({**state_of(jitted), "cache_miss": miss})
    vars(copy).update(vars(jitted))
    return copy


def _probe() -> None:
    jitted, token = jax.jit(lambda: None), object()
    if lacking := {"cache_miss", "static_argnums", "static_argnames"} - state_of(jitted).keys():
        raise private.Moved(f"{private.JIT_STATE} gives no {', '.join(sorted(lacking))}")
    if _copy_with_miss(jitted, lambda: served_once(token))() is not token:
        raise private.Moved("a jitted function no longer calls its cache_miss")


SEAM = Seam("dispatching calls", "Each call takes some microseconds longer, and version= gives no warm start.", _probe)
