"""Executables as bytes. Loading them runs code from those bytes."""

import dataclasses
import io
import pickle
from typing import Any

import jax
import numpy as np
from jax.experimental.layout import Layout

from hlotool.errors import Unstorable, first_line
from hlotool.target import Target
from hlotool.xla.compiling.executable import Executable
from hlotool.xla.intercepting import dispatch
from hlotool.xla.intercepting.describe import describe
from hlotool.xla.internals import private
from hlotool.xla.internals.seams import Seam

SEAM = Seam(
    "warm starts", "Functions with version= are traced on each start.", lambda: hash(private.TRACE_CONTEXT.get()())
)


def dump_executable(executable: Executable) -> bytes:
    try:
        return executable.xla.client.serialize_executable(executable.xla)
    except Exception as error:
        raise Unstorable(f"it cannot be serialized: {first_line(error)}") from None


def load_executable(content: bytes, target: Target) -> Executable:
    return Executable(target.devices[0].client.deserialize_executable(content, target.devices, None))


@dataclasses.dataclass(frozen=True)
class Calling:
    """All that JAX keeps beside an executable to call it: types, shardings, the tree of results, and constants."""

    unloaded: Any
    parameters: Any

    @staticmethod
    def of(compiled: jax.stages.Compiled) -> "Calling":
        parameters = private.CALL_PARAMETERS.of(compiled)
        unloaded = private.UNLOADED.of(parameters.executable)
        if unloaded.host_callbacks or unloaded.mut or unloaded.ordered_effects or unloaded.unordered_effects:
            raise Unstorable("it has side effects, or uses a mutable array")
        # A partitioning rule is spent once the program is compiled. Anything else is read while it runs.
        if any("ShardingCallback" not in type(kept).__name__ for kept in unloaded.keepalive):
            raise Unstorable("it refers to objects of this process")
        constants = [_on_host(constant) for constant in parameters.const_args]
        return Calling(
            dataclasses.replace(unloaded, xla_executable=None, keepalive=[], pgle_profiler=None),
            parameters._replace(executable=None, in_tree=None, const_args=constants),
        )

    def dumped(self) -> bytes:
        file = io.BytesIO()
        try:
            _Pickler(file).dump(self)
        except Exception as error:
            raise Unstorable(f"it cannot be serialized: {first_line(error)}") from None
        return file.getvalue()

    @staticmethod
    def loaded(content: bytes, target: Target) -> "Calling":
        return _Unpickler(content, target).load()

    def description(self) -> str:
        return describe([self.parameters.out_tree, self.parameters.const_args])

    def miss(self, executable: Executable, in_tree: Any) -> dispatch.Miss:
        """It takes the dynamic arguments alone."""
        loaded = dataclasses.replace(self.unloaded, xla_executable=executable.xla).load()
        parameters = self.parameters._replace(executable=loaded, in_tree=in_tree)
        return dispatch.miss_of(private.MAKE_CALL.of(loaded)(parameters))


def _on_host(constant: Any) -> Any:
    if not getattr(constant, "is_fully_addressable", True):
        raise Unstorable("it closes over an array that this process cannot read")
    try:
        return np.array(constant)
    except TypeError:  # PRNG keys
        return constant


class _Pickler(pickle.Pickler):
    """Names what belongs to the process. JAX compares `Layout.AUTO` by identity, so a copy would not do."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._client_type = type(jax.devices()[0].client)

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, jax.Device):
            return "device", value.id
        if isinstance(value, self._client_type):
            return "client", None
        return ("automatic layout", None) if value is Layout.AUTO else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, target: Target) -> None:
        super().__init__(io.BytesIO(content))
        self._named: dict[Any, Any] = {
            **{("device", device.id): device for device in target.devices},
            ("client", None): target.devices[0].client,
            ("automatic layout", None): Layout.AUTO,
        }

    def persistent_load(self, name: Any) -> Any:
        return self._named[name]
