"""Compiles rewrites of a `jax.stages.Lowered` into functions that are called as its own `compile()` would be."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
from jaxlib.mlir import ir

from hlotool.target import Target
from hlotool.xla.compiling.executable import interface_of
from hlotool.xla.intercepting import hook
from hlotool.xla.intercepting.request import Request


@dataclass(frozen=True)
class LoweredCompiler:
    """A `Compiler` for benchmarks and checks. JAX keeps its executables for as long as the function lives."""

    lowered: Any
    extra_options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def request(self) -> Request:
        hook.SEAM.require()
        return hook.request_of(self.lowered, self.extra_options)

    @property
    def module(self) -> ir.Module:
        return self.request.module

    @property
    def options(self) -> Mapping[str, Any]:
        return self.request.options

    @property
    def target(self) -> Target:
        return self.request.target

    def compile(self, module: ir.Module) -> jax.stages.Compiled:
        hook.SEAM.require()
        with hook.Ticket.to(lambda request: request.compile(module).xla) as ticket:
            return self.lowered.compile({**self.extra_options, **ticket})

    def with_options(self, options: Mapping[str, Any]) -> "LoweredCompiler":
        return replace(self, extra_options={**self.extra_options, **options})

    def interface(self, executable: jax.stages.Compiled) -> object:
        return interface_of(executable.runtime_executable())
