"""Reads a kernel's text, in any released format. A kernel keeps the text that it came in, and so its name."""

import json
from collections.abc import Callable
from dataclasses import fields, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any, get_args

import numpy as np

from hlotool.kernels.description import FORMAT, Access, Array, Binding, Kernel, Shift
from hlotool.kernels.ops import Constant, Dft, Load, Map, Op, Store, Take, Where
from hlotool.kernels.stencils.description import GridAccess, Stencil
from hlotool.kernels.verifier import verify
from hlotool.layout.piecewise import Piece, Piecewise

_OPS = {op.__name__: op for op in get_args(Op)}


@lru_cache(256)
def parsed(text: str) -> Kernel:
    """Raises unless it is valid."""
    version, *values = _tuples(json.loads(text))
    if version not in (1, FORMAT):
        raise ValueError("a kernel has the format of a newer hlotool")
    verify(kernel := replace((_from_format_1 if version == 1 else _kernel)(*values), stored_text=text))
    return kernel


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _kernel(
    kind: str,
    precision: str,
    batch: Any,
    operands: Any,
    results: Any,
    accesses: Any,
    ops: Any,
    binding: Any,
    knobs: str,
) -> Kernel:
    arrays = (tuple(Array(*array) for array in side) for side in (operands, results))
    given = (
        *arrays,
        tuple(_access(*access) for access in accesses),
        tuple(_op(*op) for op in ops),
        Binding(*binding),
        knobs,
    )
    return {each.kind: each for each in (Kernel, Stencil)}[kind](precision, batch, *given)  # type: ignore[arg-type]


def _access(array: int | None, strides: Any, row: Any, shifts: Any, outer: Any = None) -> Access:
    given = array, strides, _piecewise(row), _shifts(shifts)
    return Access(*given) if outer is None else GridAccess(*given, tuple(map(_piecewise, outer)))


def _op(name: str, *values: Any) -> Op:
    readers: dict[str, Callable[[Any], Any]] = {"row": _piecewise, "axes": lambda axes: tuple(map(_piecewise, axes))}
    named = zip(fields(_OPS[name]), values, strict=True)
    return _OPS[name](*(readers.get(field.name, lambda x: x)(value) for field, value in named))


def _piecewise(pieces: Any) -> Piecewise:
    return Piecewise(tuple(Piece(*piece) for piece in pieces))


def _shifts(shifts: Any) -> tuple[Shift, ...]:
    return tuple(Shift(*shift) for shift in shifts)


def _from_format_1(
    precision: str, batch: Any, loads: Any, transforms: Any, sweeps: Any, store: Any, overwritten: Any, spares: int
) -> Kernel:
    """It had one access for each array, and a list of steps before each transform and before its one store."""
    arrays, accesses, counts = [], [], []
    for number, (element, parts, buffers, size, strides, row, shifts) in enumerate((*loads, store)):
        arrays.append(Array(element, parts, size * len(buffers)))
        accesses.append(Access(number, strides, Piecewise.listing(row), _shifts(shifts)))
        counts.append(len(buffers))
    ops: list[Op] = []
    for (_, steps, results), transform in zip_longest(sweeps, transforms):
        first = len(ops)
        ops += [_from_step(first, *step) for step in steps]
        parts = tuple(first + result for result in results)
        ops.append(Dft(transform[0], transform[1], parts) if transform else Store(len(loads), "", parts))
    aliases = tuple((len(loads), number) for number, load in enumerate(loads) if load[2][0] == overwritten)
    binding = Binding(tuple(counts), aliases, spares)
    return Kernel(precision, batch, tuple(arrays[:-1]), (arrays[-1],), tuple(accesses), tuple(ops), binding)


def _from_step(first: int, name: str, element: str, operands: Any, value: Any) -> Op:
    if name == "load":
        return Load(*value)
    if name == "transformed":
        return Take(Piecewise.listing(value[0]), value[1], (first - 1,))
    if name == "where":
        return Where(Piecewise.fitted(np.where(value, 0, -1)))
    return Constant(element, value) if name == "constant" else Map(name, element, tuple(first + x for x in operands))
