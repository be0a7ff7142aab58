"""What a compiler offers, and one for modules that have no JAX program behind them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import jax.extend
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir

from hlotool.target import Target
from hlotool.xla.compiling import module_options
from hlotool.xla.compiling.executable import Executable, shardings_of
from hlotool.xla.custom_calls import generated
from hlotool.xla.internals import private
from hlotool.xla.internals.seams import Seam

SEAM = Seam(
    "compiling modules directly",
    "Automatic shardings are not rewritten, and commands cannot compile files.",
    lambda: (private.COMPILE_UNCACHED.checked(), private.DEVICE_LIST.get()),
)


def new_context() -> ir.Context:
    return mlir.make_ir_context()


def in_new_context(module: ir.Module) -> ir.Module:
    return ir.Module.parse(mlir.module_to_bytecode(module), new_context())


class Compiler(Protocol):
    """Compiles a module and its rewrites alike. Executables have `as_text()` and `memory_analysis()`."""

    @property
    def target(self) -> Target: ...

    @property
    def options(self) -> Mapping[str, Any]: ...

    def compile(self, module: ir.Module) -> Any: ...

    def with_options(self, options: Mapping[str, Any]) -> "Compiler": ...

    def interface(self, executable: Any) -> object:
        """The shardings and layouts that XLA settled on, which a rewrite must not change."""


@dataclass(frozen=True)
class ModuleCompiler:
    """For a module on its own. It allocates no arrays."""

    target: Target
    replicas: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)

    def compile(self, module: ir.Module) -> Executable:
        SEAM.require()
        devices = self.target.devices
        backend = devices[0].client
        ids = np.reshape([device.id for device in devices], (self.replicas, -1))
        options = jax.extend.backend.get_compile_options(
            *ids.shape,
            ids,
            module_options.added_to(self.options, module, self.target),
            detailed_logging=False,
            backend=backend,
        )
        # As under jax.jit, an argument or result without a sharding takes the one that reaches it.
        options.executable_build_options.allow_spmd_sharding_propagation_to_parameters = [True]
        options.executable_build_options.allow_spmd_sharding_propagation_to_output = [True]
        arguments = {"executable_devices": private.DEVICE_LIST.get()(devices), "options": options, "host_callbacks": []}
        with generated.prepared(module, self.target) as module:
            return Executable(private.COMPILE_UNCACHED.get()(backend=backend, module=module, **arguments))

    def with_options(self, options: Mapping[str, Any]) -> "ModuleCompiler":
        return replace(self, options={**self.options, **options})

    def interface(self, executable: Executable) -> object:
        return shardings_of(executable.xla)
