"""What JAX traces a call for, read without tracing it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax

from hlotool.xla.intercepting import dispatch
from hlotool.xla.internals import private

# Settings that cannot change a trace or what XLA makes of it, by the start of their names. All others count.
_HARMLESS = (
    *("jax_log_", "jax_debug_log_", "jax_explain_", "jax_logging_", "jax_pprint_", "jax_dump_", "jax_traceback_"),
    *("jax_tracer_error_", "jax_captured_constants_", "jax_include_", "jax_compiler_detailed_", "jax_transfer_guard"),
    *("jax_compilation_cache_", "jax_enable_compilation_cache", "jax_persistent_cache_", "jax_raise_persistent_"),
    *("jax_no_tracing", "jax_cross_host_", "jax_mtls_", "jax_platforms", "jax_array_garbage_", "jax_distributed_"),
)


class OwnContext(str):
    """A value that hlotool gives to a user context. It separates JAX's caches, and changes no trace."""


@dataclass(frozen=True)
class Signature:
    """Equal for calls that one executable serves."""

    static: tuple[Any, ...]
    tree: Any  # of the dynamic arguments
    types: tuple[Any, ...]
    placements: tuple[Any, ...]
    mesh: Any
    context: tuple[Any, ...]

    def parts(self) -> dict[str, Any]:
        """As values that `describe` takes, under the settings that are in force now."""
        return {
            "static arguments": self.static,
            "argument tree": self.tree,
            "argument types": self.types,
            "argument placement": self.placements,
            "mesh": self.mesh,
            "JAX settings": _settings(),
            "JAX contexts": _contexts(self.context),
        }


class Arguments:
    """Tells the static arguments of a jitted function from the others."""

    def __init__(self, jitted: Any) -> None:
        state = dispatch.state_of(jitted)
        self._numbers, self._names = state["static_argnums"], frozenset(state["static_argnames"])

    def dynamic(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        places = self._static_places(args)
        return (
            tuple(value for place, value in enumerate(args) if place not in places),
            {name: value for name, value in kwargs.items() if name not in self._names},
        )

    def signature(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Signature:
        """Raises for many calls that JAX would refuse."""
        static: list[tuple[Any, Any]] = [(place, args[place]) for place in sorted(self._static_places(args))]
        static += [(name, kwargs[name]) for name in sorted(self._names & kwargs.keys())]
        leaves, tree = jax.tree.flatten(self.dynamic(args, kwargs))
        signature = Signature(
            tuple((name, type(value), value) for name, value in static),
            tree,
            tuple(map(jax.typeof, leaves)),
            tuple(map(_placement, leaves)),
            jax.sharding.get_mesh(),
            private.TRACE_CONTEXT.get()(),
        )
        hash(signature)
        return signature

    def _static_places(self, args: tuple[Any, ...]) -> set[int]:
        return {number % len(args) for number in self._numbers if -len(args) <= number < len(args)}


@cache
def user_context(purpose: str) -> Any:
    """One for each purpose. Making one changes the key of every trace, so callers do that early."""
    return jax.make_user_context(OwnContext())


def _placement(leaf: Any) -> Hashable:
    sharding = getattr(leaf, "sharding", None)
    if sharding is None:
        return None
    layout = leaf.format.layout if isinstance(leaf, jax.Array) and hasattr(leaf, "format") else None
    return sharding, getattr(leaf, "committed", True), layout


def _settings() -> dict[str, Any]:
    """Importing parts of JAX adds settings, most of which start off."""
    settings = sorted(jax.config.values.items())
    return {name: value for name, value in settings if _is_on(value) and not name.startswith(_HARMLESS)}


def _contexts(context: tuple[Any, ...]) -> dict[int, Any]:
    """The key of JAX's own traces. It has the user's contexts, and others that are no settings."""
    values = (value for value in context if not isinstance(value, OwnContext))
    return {place: value for place, value in enumerate(values) if _is_on(value)}


def _is_on(value: Any) -> bool:
    return value is not None and value is not False
