"""Runs executables of one signature on the same inputs, without consuming those."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax._src import sharding_impls
from jax._src.interpreters import mlir
from jaxlib.mlir import ir

from hlotool.donation import donated_arguments
from hlotool.xla.compiler import ModuleExecutable
from hlotool.xla.targets import Target


@dataclass(frozen=True)
class Trial:
    inputs: Sequence[jax.Array]
    donated: frozenset[int]

    @staticmethod
    def with_arguments(main: ir.OpView, compiled: Any, arguments: Sequence[Any]) -> "Trial":
        """`arguments` are the flat ones of a call, constants first."""
        call = compiled._executable.unsafe_call
        kept = [argument for index, argument in enumerate(arguments) if index in call.kept_var_idx]
        return Trial(call.in_handler(kept), donated_arguments(main))

    @staticmethod
    def with_noise(main: ir.OpView, executable: Any, target: Target) -> "Trial":
        types = main.attributes["function_type"].value.inputs
        shardings = _xla(executable).get_parameter_shardings() or [None] * len(types)
        with jax.enable_x64():
            inputs = [_noise(*pair, target, seed) for seed, pair in enumerate(zip(types, shardings, strict=True))]
        return Trial(inputs, donated_arguments(main))

    def results(self, executable: Any) -> list[list[np.ndarray]]:
        """Each as the blocks that this process's devices hold."""
        return [[np.asarray(block) for block in blocks] for blocks in self._run(executable)[1]]

    def seconds(self, executable: Any) -> float:
        return self._run(executable)[0]

    def _run(self, executable: Any) -> tuple[float, list[list[jax.Array]]]:
        inputs = [_copy(array) if index in self.donated else array for index, array in enumerate(self.inputs)]
        jax.block_until_ready(inputs)
        start = time.perf_counter()
        results = _xla(executable).execute_sharded(inputs).disassemble_into_single_device_arrays()
        jax.block_until_ready(results)
        return time.perf_counter() - start, results


def has_effects(executable: Any) -> bool:
    """Whether JAX knows it to print, call back, or write to a reference."""
    if isinstance(executable, ModuleExecutable):
        return False
    call = executable._executable.unsafe_call
    return bool(call.ordered_effects or call.has_unordered_effects or call.has_host_callbacks or call.mut)


def constants_of(compiled: Any) -> Sequence[Any]:
    """The captured arrays that JAX passes ahead of a call's own arguments."""
    return compiled._params.const_args


def _xla(executable: Any) -> Any:
    return executable.xla if isinstance(executable, ModuleExecutable) else executable.runtime_executable()


def _copy(array: jax.Array) -> jax.Array:
    with jax.enable_x64():
        blocks = [jax.device_put(shard.data, shard.data.format, may_alias=False) for shard in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, array.sharding, blocks)


def _noise(tensor: ir.Type, proto: Any, target: Target, seed: int) -> jax.Array:
    """Floats are positive, so that roots and logarithms stay finite. Integers are valid indices."""
    shape = tuple(tensor.shape)
    dtype = next(
        dtype
        for dtype, factory in mlir._dtype_to_ir_type.items()
        if dtype != jax.dtypes.float0 and _is(factory, tensor)
    )
    sharding = (
        sharding_impls.GSPMDSharding.get_replicated(target.devices)
        if proto is None
        else sharding_impls.GSPMDSharding(target.devices, proto)
    )

    def block(index: tuple[slice, ...] | None) -> np.ndarray:
        rng = np.random.default_rng([seed, *(part.start or 0 for part in index or ())])
        real, imaginary = 0.1 + rng.random((2, *sharding.shard_shape(shape)), np.float32)
        return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)

    return jax.make_array_from_callback(shape, sharding, block)


def _is(factory: Any, tensor: ir.Type) -> bool:
    with tensor.context:
        return bool(factory() == tensor.element_type)
