"""Every private name of JAX that hlotool uses. No other module may import or spell one.

Each is looked up when it is used, so a JAX that has moved it raises `Moved` there, and never at an import.
Each belongs to a `Seam`, which says what is lost without it.
"""

import importlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


class Moved(Exception):
    """This JAX lacks a name, or has changed it."""


@dataclass(frozen=True)
class Global:
    module: str
    name: str
    parameters: Sequence[str] = ()  # that hlotool passes or reads, if it is a function

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"

    def get(self) -> Any:
        try:
            return getattr(importlib.import_module(self.module), self.name)
        except (ImportError, AttributeError):
            raise Moved(f"{self} is gone") from None

    def checked(self) -> Any:
        value = self.get()
        if self.parameters and (lacking := set(self.parameters) - set(inspect.signature(value).parameters)):
            raise Moved(f"{self} takes no {', '.join(sorted(lacking))}")
        return value

    def replace(self, value: Any) -> None:
        setattr(importlib.import_module(self.module), self.name, value)


@dataclass(frozen=True)
class Member:
    owner: str
    name: str

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"

    def of(self, instance: Any) -> Any:
        try:
            return getattr(instance, self.name)
        except AttributeError:
            raise Moved(f"{self} is gone") from None


# hook.py
_COMPILING = ("backend", "executable_devices", "host_callbacks")
COMPILE = Global("jax._src.compiler", "compile_or_get_cached", (*_COMPILING, "computation", "compile_options"))

# dispatch.py
JIT_STATE = Member("PjitFunction", "__getstate__")

# calls.py
EXECUTE = Member("LoadedExecutable", "execute_sharded")
RUN_JIT = Global("jax._src.pjit", "_pjit_call_impl_python", ("compiler_options_kvs",))

# compiler.py
COMPILE_UNCACHED = Global("jax._src.compiler", "backend_compile_and_load", (*_COMPILING, "module", "options"))
DEVICE_LIST = Global("jaxlib.xla_client", "DeviceList")

# environment.py
HASH_OPTIONS = Global("jax._src.cache_key", "_hash_serialized_compile_options")
TOPOLOGY = Global("jaxlib.xla_client", "get_topology_for_devices")

# peers.py
JOB_STATE = Global("jax._src.distributed", "global_state")

# serialization.py and signature.py
TRACE_CONTEXT = Global("jax._src.config", "trace_context")
CALL_PARAMETERS = Member("Compiled", "_params")
UNLOADED = Member("MeshExecutable", "_unloaded_executable")
MAKE_CALL = Member("MeshExecutable", "create_cpp_call")

# frames.py
HIDE_FILE = Global("jax._src.traceback_util", "register_exclusion")
API_BOUNDARY = Global("jax._src.traceback_util", "api_boundary")

# importing.py
HLO_BINDINGS = Global("jaxlib.xla_client", "hlo")
