"""Executables as bytes. Loading them runs code from those bytes."""

import dataclasses
import io
from typing import Any

from jax.experimental import serialize_executable

from hlotool.errors import Unstorable, first_line
from hlotool.xla.describe import describe
from hlotool.xla.targets import Target

_SIGNATURE = (
    *("global_in_avals", "global_out_avals", "in_shardings", "out_shardings", "in_layouts", "out_layouts"),
    *("committed", "kept_var_idx", "context_mesh", "tuple_args"),
)


def check_storable(lowered: Any) -> None:
    built = lowered._lowering.compile_args
    if built["host_callbacks"]:
        raise Unstorable("it calls back into Python")
    if built["mut"] is not None or built["ordered_effects"] or built["unordered_effects"]:
        raise Unstorable("it has side effects")
    # A partitioning rule is spent once the program is compiled. Anything else is read while it runs.
    if any("ShardingCallback" not in type(kept).__name__ for kept in built["keepalive"]):
        raise Unstorable("it refers to objects of this process")


def signature_of(lowered: Any) -> str:
    """What JAX keeps beside an executable, and the module may not show."""
    built = lowered._lowering.compile_args
    return describe([[built[name] for name in _SIGNATURE], built["all_args_info"].in_avals])


def dump_executable(compiled: Any) -> bytes:
    return dumps(dataclasses.replace(compiled._executable._unloaded_executable, keepalive=[], pgle_profiler=None))


def load_executable(content: bytes, target: Target) -> Any:
    return loads(content, target).load()


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        serialize_executable._JaxPjrtPickler(file).dump(value)
    except Exception as error:
        raise Unstorable(f"it cannot be serialized: {first_line(error)}") from None
    return file.getvalue()


def loads(content: bytes, target: Target) -> Any:
    backend = target.devices[0].client
    return serialize_executable._JaxPjrtUnpickler(io.BytesIO(content), backend, target.devices).load()
