"""One call of a jitted function, in JAX's own terms: its signature, its trace, and how an executable serves it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
from jax._src import config, core, dispatch, pjit, tree_util
from jax._src.lib import jax_jit

from hlotool.xla import frames
from hlotool.xla.describe import jit_options

frames.hide(__file__)


class Refused(Exception):
    """JAX would refuse this call. It is made through `jax.jit`, so that the user gets JAX's own error."""


@dataclass(frozen=True)
class Loaded:
    """An executable, and all else that its calls need."""

    executable: Any
    out_tree: Any
    constants: Sequence[Any]  # on the devices
    closed_over: Sequence[Any] = ()
    effects: Any = frozenset()
    owner: Any = None  # kept alive with it

    @staticmethod
    def of(executable: Any, out_tree: Any, constants: Sequence[Any], *rest: Any) -> "Loaded":
        return Loaded(executable, out_tree, executable.shard_const_args(constants), *rest)

    def run(self, leaves: Sequence[Any]) -> tuple[Any, Any]:
        """Returns the results, and what C++ needs to make the next such call alone."""
        flat = [*self.closed_over, *leaves]
        outputs = self.executable.unsafe_call(*self.constants, *flat)
        fast_path = pjit._get_fastpath_data(
            self.executable, self.out_tree, flat, outputs, self.effects, (), None, self.constants
        )
        return tree_util.tree_unflatten(self.out_tree, outputs), None if self.closed_over else fast_path


class Call:
    def __init__(self, jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """It and its methods raise `Refused`."""
        self._jitted, self._args, self._kwargs = jitted, args, kwargs
        # Not cached_property, whose lock on Python 3.11 would let only one thread trace at a time.
        self._params: Any = None
        self._lowered: jax.stages.Lowered | None = None
        try:
            self._read_arguments()
        except Exception as error:
            raise Refused from error

    def _read_arguments(self) -> None:
        args, kwargs, info = self._args, self._kwargs, self._jitted._jit_info
        self._structure, self.leaves = jax_jit.parse_arguments(
            args,
            tuple(kwargs.values()),
            tuple(kwargs),
            info.static_argnums,
            info.static_argnames,
            tree_util.tracing_registry,
        )
        _check_leaves(self.leaves)
        self._types = tuple(map(core.shaped_abstractify, self.leaves))
        self._placements = tuple(map(_placement, self.leaves))
        self._mesh = pjit.get_ctx_mesh(info.use_resource_env)
        self._static = len(args), tuple(map(type, self._structure.static_args))
        self.signature: Hashable = (
            self._structure,
            self._static,
            self._types,
            self._placements,
            self._mesh,
            config.trace_context(),
        )
        hash(self.signature)

    def identity(self) -> dict[str, Any]:
        """The signature and the function, as values that `describe` takes."""
        structure = self._structure
        # Importing parts of JAX adds settings, which start off.
        settings = {
            name: value
            for name, value in zip(config.trace_context_names(), config.trace_context(), strict=False)
            if "user_context" not in name and value is not None and value is not False
        }
        return {
            "function": self._jitted._fun,
            "jit options": jit_options(self._jitted),
            "static arguments": [structure.static_arg_names, structure.static_args],
            "argument tree": [len(self._args), structure.dynamic_arg_names, structure.dynamic_arg_treedefs],
            "argument types": self._types,
            "argument placement": self._placements,
            "mesh": self._mesh,
            "JAX settings": settings,
        }

    def trace_afresh(self) -> None:
        """Runs the Python of inner jitted functions too, whatever JAX remembers of them."""
        with fresh_context()(object()):
            _ = self.lowered

    @property
    def needs_jax(self) -> bool:
        """Whether it has types or values that only JAX's own path handles."""
        jaxpr = self._traced.params["jaxpr"]
        has_own_types = any(aval.is_high for aval in (*jaxpr.in_avals, *jaxpr.out_avals))
        return has_own_types or any(isinstance(value, core.Tracer) for value in self.closed_over)

    @property
    def lowered(self) -> jax.stages.Lowered:
        if self._lowered is None:
            _ = self._traced  # an error in the user's Python is raised as it is, so that its code runs once
            try:
                self._lowered = self._jitted.lower(*self._args, **self._kwargs)
            except Exception as error:
                raise Refused from error
        return self._lowered

    @property
    def out_tree(self) -> Any:
        return self._traced.out_tree

    @property
    def closed_over(self) -> Sequence[Any]:
        return self._traced.consts

    @property
    def constants(self) -> Sequence[Any]:
        return self.lowered._lowering.const_args

    @property
    def arguments(self) -> list[Any]:
        """As the executable takes them."""
        return [*self.constants, *self.closed_over, *self.leaves]

    def loaded(self, compiled: jax.stages.Compiled, owner: Any) -> Loaded:
        effects = self._traced.params["jaxpr"].effects
        return Loaded.of(compiled._executable, self.out_tree, self.constants, self.closed_over, effects, owner)

    @property
    def _traced(self) -> Any:
        if self._params is None:
            if config.no_tracing.value:
                raise Refused
            self._params = pjit._infer_params(self._jitted._fun, self._jitted._jit_info, self._args, self._kwargs)[0]
        return self._params


def _check_leaves(leaves: Sequence[Any]) -> None:
    """What JAX checks on every call, and a signature does not show."""
    for leaf in leaves:
        if isinstance(leaf, core.Tracer | jax.ShapeDtypeStruct):
            raise TypeError("not data")
        dispatch.check_arg(leaf)
    refs = [id(leaf) for leaf in leaves if isinstance(leaf, core.Ref)]
    if len(set(refs)) < len(refs):
        raise ValueError("a mutable array is passed twice")


def _placement(leaf: Any) -> Hashable:
    sharding = getattr(leaf, "sharding", None)
    if sharding is None:
        return None
    layout = leaf.format.layout if isinstance(leaf, jax.Array) and hasattr(leaf, "format") else None
    return sharding, getattr(leaf, "committed", True), layout


@cache
def fresh_context() -> Any:
    """Making it changes the key of every trace, so that is done once, and early."""
    return jax.make_user_context(None)
