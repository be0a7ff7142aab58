"""What a workload is, and the job that it becomes at one size on one set of devices."""

import importlib.util
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import prod
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec as P, Sharding

from hlotool.bench.workloads.pencils import COLUMNS, ROWS
from hlotool.errors import HlotoolError

_MOST_ELEMENTS = 1 << 48  # XLA aborts on sizes that overflow


class TooLarge(HlotoolError):
    """A workload does not fit the memory."""


@dataclass(frozen=True)
class Argument:
    shape: tuple[int, ...]
    dtype: str
    spec: P
    scale: float = 1.0  # of its random values
    values: np.ndarray | None = field(default=None, compare=False)  # in place of random ones


@dataclass(frozen=True)
class Workload:
    name: str
    summary: str
    program: Callable[..., Any]
    arguments: Callable[[int, str], list[Argument]]  # for a size and a platform
    grid: tuple[int, int] = (1, 1)
    output: P | None = None  # if given, the program is one device's part
    cpu_size: int = 256
    gpu_size: int = 1024
    size_step: int = 1
    least_size: int = 8
    needs: str | None = None  # an optional package

    @property
    def device_count(self) -> int:
        return prod(self.grid)

    def size_on(self, platform: str, asked: int | None) -> int:
        if asked is None:
            return self.cpu_size if platform == "cpu" else self.gpu_size
        fitting = max(-(-asked // self.size_step) * self.size_step, self.least_size)
        if asked != fitting:
            rule = f"at least {self.least_size}" if asked < self.least_size else f"a multiple of {self.size_step}"
            raise HlotoolError(f"--size {asked} does not fit {self.name}: it must be {rule}. Try {fitting}.")
        if any(prod(argument.shape) > _MOST_ELEMENTS for argument in self.arguments(asked, platform)):
            raise HlotoolError(f"--size {asked} is too large for {self.name}. Try {self.size_on(platform, None)}.")
        return asked

    def obstacle(self) -> str | None:
        """Why it cannot run in this environment."""
        return f"{self.needs} is not installed" if self.needs and not importlib.util.find_spec(self.needs) else None

    def job(self, size: int, platform: str, devices: Sequence[Any]) -> "Job":
        return Job(self, self.arguments(size, platform), devices)


@dataclass(frozen=True)
class Job:
    workload: Workload
    arguments: list[Argument]
    devices: Sequence[Any]

    @property
    def mesh(self) -> Mesh:
        devices = np.reshape(self.devices[: self.workload.device_count], self.workload.grid)
        return Mesh(devices, (ROWS, COLUMNS), axis_types=(AxisType.Auto,) * 2)

    @property
    def function(self) -> Callable[..., Any]:
        workload, mesh = self.workload, self.mesh
        if workload.output is None:

            def on_mesh(*arrays: jax.Array) -> jax.Array:
                with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                    return workload.program(*arrays)

            return on_mesh if workload.device_count > 1 else workload.program
        specs = tuple(argument.spec for argument in self.arguments)
        return jax.shard_map(workload.program, mesh=mesh, in_specs=specs, out_specs=workload.output, check_vma=False)

    @property
    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        return [
            jax.ShapeDtypeStruct(argument.shape, argument.dtype, sharding=self._sharding(argument.spec))
            for argument in self.arguments
        ]

    def _sharding(self, spec: P) -> Sharding:
        is_alone = self.workload.device_count == 1
        return jax.sharding.make_single_device_sharding(self.devices[0]) if is_alone else NamedSharding(self.mesh, spec)

    def precision(self) -> AbstractContextManager[None]:
        return jax.enable_x64(any(argument.dtype == "complex128" for argument in self.arguments))
