"""Compiles modules through XLA, whether they came from a file or from `jax.jit`."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import jax
import numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir

from hlotool.xla.targets import Target


def new_context() -> ir.Context:
    return mlir.make_ir_context()


def copy_of(module: ir.Module) -> ir.Module:
    with module.context:
        duplicate = ir.Module.create(module.operation.location)
        for index in range(len(module.operation.attributes)):
            attribute = module.operation.attributes[index]
            duplicate.operation.attributes[attribute.name] = attribute.attr
        with ir.InsertionPoint(duplicate.body):
            for operation in module.body.operations:
                operation.operation.clone()
    return duplicate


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
class ModuleExecutable:
    xla: Any

    def as_text(self) -> str:
        return self.xla.hlo_modules()[0].to_string()

    def memory_analysis(self) -> Any:
        return self.xla.get_compiled_memory_stats()

    def __call__(self, *arrays: jax.Array) -> list[list[jax.Array]]:
        """Each result, as one array per device."""
        return self.xla.execute_sharded(list(arrays)).disassemble_into_single_device_arrays()


@dataclass(frozen=True)
class ModuleCompiler:
    """For a module on its own. It allocates no arrays."""

    target: Target
    replicas: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)

    def compile(self, module: ir.Module) -> ModuleExecutable:
        devices = self.target.devices
        backend = devices[0].client
        ids = np.reshape([device.id for device in devices], (self.replicas, -1))
        options = compiler.get_compile_options(
            *ids.shape, ids, dict(self.options), detailed_logging=False, backend=backend
        )
        # As under jax.jit, an argument or result without a sharding takes the one that reaches it.
        options.executable_build_options.allow_spmd_sharding_propagation_to_parameters = [True]
        options.executable_build_options.allow_spmd_sharding_propagation_to_output = [True]
        device_list = xla_client.DeviceList(devices)
        return ModuleExecutable(compiler.backend_compile_and_load(backend, module, device_list, options, []))

    def with_options(self, options: Mapping[str, Any]) -> "ModuleCompiler":
        return replace(self, options={**self.options, **options})

    def interface(self, executable: ModuleExecutable) -> object:
        sides = (executable.xla.get_parameter_shardings(), executable.xla.get_output_shardings())
        return [[xla_client.HloSharding.from_proto(sharding) for sharding in side or ()] for side in sides]


@dataclass(frozen=True)
class LoweredCompiler:
    """For the module of a `jax.stages.Lowered`, with its shardings, donation, callbacks and options."""

    lowered: Any
    extra_options: Mapping[str, Any] | None = None
    device_assignment: tuple[Any, ...] | None = None

    @property
    def module(self) -> ir.Module:
        return self.lowered._lowering.stablehlo()

    @property
    def options(self) -> Mapping[str, Any]:
        return {**dict(self.lowered._lowering._compiler_options_kvs), **(self.extra_options or {})}

    @property
    def has_devices(self) -> bool:
        return bool(self.device_assignment or self.lowered._lowering._device_list)

    @property
    def target(self) -> Target:
        return Target(tuple(self.device_assignment or self.lowered._lowering._device_list))

    def compile(self, module: ir.Module) -> jax.stages.Compiled:
        # JAX keeps an executable for as long as its module lives, so it gets a copy that does not.
        lowered = self._with(copy_of(module), None)
        return lowered.compile(self.extra_options, device_assignment=self.device_assignment)

    def with_executable(self, executable: Any) -> jax.stages.Compiled:
        """For one that was loaded from bytes."""
        return self._with(self.module, executable).compile()

    def with_options(self, options: Mapping[str, Any]) -> "LoweredCompiler":
        return replace(self, extra_options={**(self.extra_options or {}), **options})

    def _with(self, module: ir.Module, executable: Any) -> Any:
        lowered = copy.copy(self.lowered)
        lowered._lowering = computation = copy.copy(lowered._lowering)
        computation._hlo, computation._executable = module, executable
        return lowered

    def interface(self, executable: Any) -> object:
        built = executable._executable
        return (built._in_shardings, built._out_shardings, built._xla_in_layouts, built._xla_out_layouts)
