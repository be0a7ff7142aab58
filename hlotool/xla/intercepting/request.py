"""One compilation that JAX has asked for. It compiles the module's rewrites as JAX would compile the module."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hlotool.target import Target
from hlotool.xla.compiling.executable import Executable, interface_of
from hlotool.xla.internals import frames, private

if TYPE_CHECKING:
    from jaxlib.mlir import ir

frames.hide(__file__)


@dataclass(frozen=True)
class Request:
    """A `Compiler`. JAX's persistent cache keys each candidate by its own module."""

    _compile: Callable[..., Any]
    _bound: inspect.BoundArguments
    _uses_jax_cache: bool = True

    @property
    def module(self) -> "ir.Module":
        return self._bound.arguments["computation"]

    @property
    def target(self) -> Target:
        return Target.of(self._bound.arguments["executable_devices"])

    @property
    def compile_options(self) -> Any:
        """XLA's `CompileOptions`. JAX shares them, so change only a copy."""
        return self._bound.arguments["compile_options"]

    @property
    def options(self) -> Mapping[str, Any]:
        return dict(self.compile_options.env_option_overrides)

    @property
    def calls_python(self) -> bool:
        return bool(self._bound.arguments["host_callbacks"])

    def as_written(self) -> Any:
        """XLA's executable, as if hlotool were not there."""
        return self._compile(*self._bound.args, **self._bound.kwargs)

    def compile(self, module: "ir.Module") -> Executable:
        from hlotool.xla.compiling import module_options
        from hlotool.xla.custom_calls import generated  # slow to import, and most programs are compiled as written

        options = self._own_options(module_options.added_to(self.options, module, self.target))
        with generated.prepared(module, self.target) as module:  # around JAX's cache, which may load a kernel's caller
            if self._uses_jax_cache:
                return Executable(self._with(computation=module, compile_options=options).as_written())
            shared = {name: self._bound.arguments[name] for name in ("backend", "executable_devices", "host_callbacks")}
            return Executable(private.COMPILE_UNCACHED.get()(module=module, options=options, **shared))

    def past_jax_cache(self) -> "Request":
        return replace(self, _uses_jax_cache=False)

    def with_options(self, options: Mapping[str, Any]) -> "Request":
        return self._with(compile_options=self._own_options({**self.options, **options}))

    def without_option(self, name: str) -> "Request":
        others = {other: value for other, value in self.options.items() if other != name}
        return self._with(compile_options=self._own_options(others))

    def interface(self, executable: Executable) -> object:
        return interface_of(executable.xla)

    def _own_options(self, overrides: Mapping[str, Any] | None = None) -> Any:
        options = copy.deepcopy(self.compile_options)
        options.env_option_overrides = sorted((self.options if overrides is None else overrides).items())
        return options

    def _with(self, **changes: Any) -> "Request":
        arguments: Any = {**self._bound.arguments, **changes}
        return replace(self, _bound=inspect.BoundArguments(self._bound.signature, arguments))
