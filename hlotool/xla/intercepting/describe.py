"""Text for a Python value that is the same in every process, and differs if a trace could tell two values apart."""

import dataclasses
import enum
import functools
import hashlib
import sys
import types
from pathlib import PurePath
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.experimental.layout import Layout

from hlotool.errors import Unstorable, first_line
from hlotool.xla.intercepting import dispatch

_DEEPEST = 60
_MOST_VALUES = 200_000
_BY_REPR = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, np.dtype, PurePath),
    *(jax.sharding.PartitionSpec, jax.sharding.AbstractMesh, Layout),
)


def describe(value: Any) -> str:
    """Raises `Unstorable` for a value that has no such text."""
    try:
        return _Describer().text(value, _DEEPEST)
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise Unstorable(f"it holds a value that cannot be read: {first_line(error)}") from None


class _Describer:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}  # holding the value keeps its id from being reused

    def text(self, value: Any, depth: int) -> str:
        if type(value) in _BY_REPR or isinstance(value, np.dtype | PurePath | jax.sharding.PartitionSpec):
            return repr(value)
        if id(value) not in self._seen:
            if not depth or len(self._seen) > _MOST_VALUES:
                raise Unstorable("it holds too large a web of objects")
            self._seen[id(value)] = value, f"<cycle at depth {depth}>"
            contents = _contents(value)
            parts = [contents] if isinstance(contents, str) else [self.text(part, depth - 1) for part in contents]
            text = ", ".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
            text = text if len(text) < 200 else hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
            self._seen[id(value)] = value, f"{_name(type(value))}({text})"
        return self._seen[id(value)][1]


def _name(value: Any) -> str:
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', None) or value.__name__}"


def _contents(value: Any) -> Any:
    """Text, or the values that it is made of."""
    match value:
        case enum.Enum():
            return [value.name]
        case type() | types.ModuleType() | np.ufunc():
            return _name(value)
        case types.BuiltinFunctionType():
            return [value.__qualname__, value.__self__]
        case tuple() | list() | set() | frozenset():
            return [*value, *_state(value)]
        case dict() | types.MappingProxyType():
            return [*value.items(), *_state(value)]
        case slice():
            return [value.start, value.stop, value.step]
        case types.FunctionType():
            cells = [_cell_contents(cell) for cell in value.__closure__ or ()]
            return [_name(value), value.__code__, value.__defaults__, value.__kwdefaults__, cells]
        case types.CodeType():
            return [value.co_qualname, value.co_code, value.co_consts, value.co_names, value.co_varnames]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case functools.partial():
            return [value.func, value.args, value.keywords, *_state(value)]
        case np.ndarray() | np.generic() | jax.Array():
            return _array_contents(value)
        case bool() | int() | float() | complex() | str() | bytes():
            return [repr(value), *_state(value)]
    return _jax_contents(value)


def _jax_contents(value: Any) -> Any:
    match value:
        case jax.Device():
            return [value.platform, value.id]
        case jax.sharding.Mesh():
            return [value.abstract_mesh, [None if device is None else device.id for device in value.devices.flat]]
        case jax.sharding.NamedSharding():
            return [value.mesh, value.spec, value.memory_kind]
        case jax.extend.sharding.GSPMDSharding():
            return [repr(value), list(value.__reduce__()[1][0])]  # the devices, in their order
        case jax.sharding.Sharding() if len(value.device_set) == 1:
            return [repr(value), value.device_set]
        case jax.core.ShapedArray():
            return [repr(value), value.shape, str(value.dtype), value.weak_type, value.sharding]
        case jax.tree_util.PyTreeDef():
            return [value.node_data(), value.children()]
    if isinstance(value, dispatch.JITTED):  # not by its attributes, which wrappers copy
        state = dispatch.state_of(value)
        return [state[name] for name in ("fun", "static_argnums", "static_argnames", "global_cache_key")]
    if hasattr(value, "__hlotool_contents__"):
        return value.__hlotool_contents__()
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)] + _state(value)
    if type(value) is object:
        return _sentinel_name(value)
    if _is_pure_python(type(value)):
        return _state(value)
    raise Unstorable(f"it holds a {type(value).__name__}, which cannot be compared between processes")


def _sentinel_name(value: object) -> str:
    """A bare object has only its identity, which is known by the global that holds it."""
    modules = (module for module in list(sys.modules.values()) if type(module) is types.ModuleType)
    names = [f"{module.__name__}.{name}" for module in modules for name, held in vars(module).items() if held is value]
    if not names:
        raise Unstorable("it holds a bare object, which cannot be compared between processes")
    return min(names)


def _is_pure_python(kind: type) -> bool:
    """Whether attributes are all the state that its objects have."""
    return all(
        base is object or "__dict__" in vars(base) or "__slots__" in vars(base) or _adds_nothing(base)
        for base in kind.__mro__
    )


def _adds_nothing(kind: type) -> bool:
    return kind.__base__ is not None and kind.__basicsize__ == kind.__base__.__basicsize__


def _state(value: Any) -> list[Any]:
    state = object.__getstate__(value) if _has_attributes(value) else None
    return [] if state is None else [state]


def _has_attributes(value: Any) -> bool:
    return bool(getattr(value, "__dict__", None) or any(vars(base).get("__slots__") for base in type(value).__mro__))


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ...


def _array_contents(value: Any) -> list[Any]:
    if isinstance(value, jax.core.Tracer) or not getattr(value, "is_fully_addressable", True):
        raise Unstorable("it holds an array that this process cannot read")
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    data = np.asarray(jax.random.key_data(value) if is_key else value)
    content = data.tolist() if data.dtype == object else hashlib.sha256(data.tobytes()).hexdigest()
    placement = [value.sharding, value.committed] if isinstance(value, jax.Array) else []
    return [str(value.dtype), value.shape, getattr(value, "weak_type", False), content, *placement]
