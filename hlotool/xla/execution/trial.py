"""Runs executables of one signature on the same inputs, without consuming those."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import jax
import numpy as np
from jax.extend.sharding import GSPMDSharding
from jaxlib.mlir import ir

from hlotool.ir.query import donated_arguments
from hlotool.target import Target
from hlotool.xla.compiling.executable import Executable
from hlotool.xla.execution.running import dtype_of

_PERIOD = 1_000_003  # longer noise repeats, so that the host need not hold it. It is prime, so rows differ

Results = list[list[jax.Array]]
"""Each as the blocks that this process's devices hold."""


@dataclass(frozen=True)
class Trial:
    inputs: Sequence[jax.Array]
    donated: frozenset[int]

    @staticmethod
    def with_inputs(main: ir.OpView, inputs: Sequence[jax.Array]) -> "Trial":
        return Trial(inputs, donated_arguments(main))

    @staticmethod
    def with_noise(main: ir.OpView, executable: Executable, target: Target) -> "Trial":
        types = main.attributes["function_type"].value.inputs
        shardings = executable.xla.get_parameter_shardings() or [None] * len(types)
        with jax.enable_x64(), jax.set_mesh(None):
            inputs = [_noise(*pair, target, seed) for seed, pair in enumerate(zip(types, shardings, strict=True))]
        return Trial(inputs, donated_arguments(main))

    def results(self, executable: Executable) -> list[list[np.ndarray]]:
        """On the host."""
        return [[np.asarray(block) for block in blocks] for blocks in self.run(executable)[1]]

    def run(self, executable: Executable) -> tuple[float, Results]:
        with jax.transfer_guard("allow"):
            return self._run(executable)

    def _run(self, executable: Executable) -> tuple[float, Results]:
        inputs = [_copy(array) if index in self.donated else array for index, array in enumerate(self.inputs)]
        jax.block_until_ready(inputs)
        start = time.perf_counter()
        results = executable(*inputs)
        jax.block_until_ready(results)
        return time.perf_counter() - start, results


def _copy(array: jax.Array) -> jax.Array:
    with jax.enable_x64():
        blocks = [jax.device_put(shard.data, shard.data.format, may_alias=False) for shard in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, array.sharding, blocks)


def _noise(tensor: ir.Type, proto: Any, target: Target, seed: int) -> jax.Array:
    """Floats are positive, so that roots and logarithms stay finite. Integers are valid indices."""
    shape = tuple(tensor.shape)
    if (dtype := dtype_of(tensor)) is None:
        raise TypeError(f"JAX has no arrays of {tensor}")
    sharding = GSPMDSharding.get_replicated(target.devices) if proto is None else GSPMDSharding(target.devices, proto)

    own = sharding.shard_shape(shape)

    def block(device: Any, index: tuple[slice, ...] | None) -> jax.Array:
        rng = np.random.default_rng([seed, *(part.start or 0 for part in index or ())])
        real, imaginary = 0.1 + rng.random((2, min(prod(own), _PERIOD)), np.float32)
        values = np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
        if prod(own) <= _PERIOD:
            return jax.device_put(values.reshape(own), device)
        return _repeated(jax.device_put(values, device), own)

    blocks = [block(*place) for place in sharding.addressable_devices_indices_map(shape).items()]
    return jax.make_array_from_single_device_arrays(shape, sharding, blocks)


_repeated = jax.jit(jax.numpy.resize, static_argnums=1)
