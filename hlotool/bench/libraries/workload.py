"""A workload that is set up as its library's users would, outside `jit`, and that takes and returns trees."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from hlotool.bench.measuring import arrays
from hlotool.bench.workloads.workload import Argument, Job, TooLarge, Workload
from hlotool.driver.verification import memory
from hlotool.errors import first_line
from hlotool.target import Target

INSTALL = "pip install 'hlotool[libraries]'"
_SETUP_COPIES = 16  # of the noise: a rough allowance for the spectra and coefficients that a set-up makes

Problem = tuple[Callable[..., Any], tuple[Any, ...]]  # a function, and its arguments


@dataclass(frozen=True)
class Setup:
    """Names a function from seeded noise to a `Problem`, without importing its library."""

    module: str
    function: str

    def load(self) -> Callable[..., Problem]:
        return getattr(importlib.import_module(f"{__package__}.{self.module}"), self.function)

    def __call__(self, *noise: jax.Array) -> Problem:
        return self.load()(*noise)


@dataclass(frozen=True)
class LibraryWorkload(Workload):
    """Its `arguments` are the noise from which `program` makes the function to time and that function's inputs."""

    program: Setup

    def obstacle(self) -> str | None:
        try:
            self.program.load()
        except ModuleNotFoundError as error:
            return f"{str(error.name).partition('.')[0]} is not installed; run {INSTALL}"
        except (ImportError, AttributeError) as error:  # as when a library uses a name that JAX has dropped
            return f"its library does not import ({first_line(error)}); run {INSTALL} --upgrade"
        return None

    def job(self, size: int, platform: str, devices: Sequence[Any]) -> Job:
        host = jax.devices("cpu")[:1]  # `devices` may be able only to compile
        noise = super().job(size, platform, host)
        needed = _SETUP_COPIES * sum(prod(each.shape) * each.dtype.itemsize for each in noise.shapes)
        if lack := memory.shortfall(Target.of(host), needed):
            raise TooLarge(f"at this size the set-up of {self.name} {lack}. Pass a smaller --size.")
        with jax.default_device(host[0]), noise.precision():
            # Through NumPy, so that the constants in the function are not committed to the host.
            drawn = [jax.numpy.asarray(np.asarray(each)) for each in arrays.random_inputs(noise, noise.shapes)]
            function, inputs = self.program(*drawn)
        leaves, tree = jax.tree.flatten(inputs)

        def of_leaves(*leaves: jax.Array) -> Any:
            return function(*tree.unflatten(leaves))

        arguments = [Argument(each.shape, each.dtype.name, P(), values=each) for each in map(np.asarray, leaves)]
        return Job(Workload(self.name, self.summary, of_leaves, lambda *_: arguments), arguments, devices)
