"""What XLA makes of a module."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend


@dataclass(frozen=True)
class Executable:
    xla: Any

    def as_text(self) -> str:
        return self.xla.hlo_modules()[0].to_string()

    def memory_analysis(self) -> Any:
        return self.xla.get_compiled_memory_stats()

    def __call__(self, *arrays: jax.Array) -> list[list[jax.Array]]:
        """Each result, as one array per device."""
        return self.xla.execute_sharded(list(arrays)).disassemble_into_single_device_arrays()


def hlo_sharding(proto: Any) -> Any:
    return jax.extend.sharding.get_hlo_sharding_from_serialized_proto(proto.SerializeToString())


def shardings_of(xla: Any) -> list[list[Any]]:
    return [list(map(hlo_sharding, side or ())) for side in (xla.get_parameter_shardings(), xla.get_output_shardings())]


def interface_of(xla: Any) -> object:
    """All that JAX reads from an executable to type its arguments and results."""
    questions = (xla.get_parameter_layouts, xla.get_output_layouts, xla.get_output_memory_kinds)
    return shardings_of(xla), list(map(_answer, questions))


def _answer(question: Callable[[], list[Any]]) -> list[str] | None:
    try:
        return list(map(str, question()))
    except jax.errors.JaxRuntimeError:  # not every backend says, and some do not for a program with tokens
        return None
