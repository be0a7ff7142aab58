"""Runs a compiled module on whole arrays from the host."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.sharding import GSPMDSharding
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir import ir

from hlotool.xla.compiling.compiler import ModuleCompiler
from hlotool.xla.compiling.executable import Executable


def run(
    executable: Executable,
    compiler: ModuleCompiler,
    arguments: Sequence[np.ndarray],
    result_shapes: Sequence[tuple[int, ...]],
) -> list[np.ndarray]:
    """Each argument and result has a leading axis of replicas."""
    devices = compiler.target.devices
    # XLA takes one buffer from each device, and does not look at what JAX believes about the whole.
    everywhere = NamedSharding(Mesh(np.array(devices), "all"), PartitionSpec())
    with jax.enable_x64():
        arrays = []
        for index, whole in enumerate(arguments):
            windows = _windows(compiler, executable.xla.get_parameter_shardings(), index, whole.shape[1:])
            parts = [jax.device_put(np.array(whole[w]), device) for w, device in zip(windows, devices, strict=True)]
            arrays.append(jax.make_array_from_single_device_arrays(parts[0].shape, everywhere, parts))
        results = []
        for index, (shape, parts) in enumerate(zip(result_shapes, executable(*arrays), strict=True)):
            results.append(whole := np.zeros((compiler.replicas, *shape), parts[0].dtype))
            windows = _windows(compiler, executable.xla.get_output_shardings(), index, shape)
            for window, part in reversed(list(zip(windows, parts, strict=True))):  # JAX reads the first copy
                whole[window] = np.asarray(part)
    return results


def _windows(compiler: ModuleCompiler, shardings: Any, index: int, shape: tuple[int, ...]) -> list[tuple[Any, ...]]:
    devices = compiler.target.devices
    partitions = devices[: len(devices) // compiler.replicas]
    if len(partitions) == 1 or not shardings:
        tiles = [()] * len(partitions)
    else:
        places = GSPMDSharding(partitions, shardings[index])
        tiles = [places.devices_indices_map(shape)[device] for device in partitions]
    return [(replica, *tile) for replica in range(compiler.replicas) for tile in tiles]


def dtype_of(tensor: ir.Type) -> np.dtype | None:
    names = (name for name in dir(jnp) if re.fullmatch(r"bool|(u?int|b?float|complex)\d\w*", name))
    with tensor.context:
        dtypes = (np.dtype(getattr(jnp, name)) for name in names)
        return next((dtype for dtype in dtypes if mlir.dtype_to_ir_type(dtype) == tensor.element_type), None)
