"""What a kernel computes, for any target. It runs its ops once for each index of its `batch`."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import prod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hlotool.kernels.ops import Constant, Dft, Index, Load, Map, Op, Reduce, Shifted, Stage, Store, Take, Taps
from hlotool.layout.piecewise import Piecewise

FORMAT = 2
PREFIX, STENCIL_LABEL = "hlotool_kernel_", "STENCIL"
DTYPES = {"i1": "uint8", "i8": "int8", "ui8": "uint8", "i16": "int16", "ui16": "uint16", "i32": "int32", "i64": "int64"}
DTYPES |= {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
ELEMENT_BYTES = {name: max(int(name.lstrip("ubif")) // 8, 1) for name in DTYPES}
_MOST_NAMED = 3  # transforms


class Array(NamedTuple):
    element: str  # of one part
    parts: int  # 2 for complex numbers
    size: int

    @property
    def item_bytes(self) -> int:
        return ELEMENT_BYTES[self.element] * self.parts

    @property
    def bytes(self) -> int:
        return self.item_bytes * self.size


class Shift(NamedTuple):
    """An offset that is read when the kernel runs: an integer, clamped to lie from 0 to `most`, times `stride`."""

    access: int  # that gives one for each row
    stride: int
    most: int


@dataclass(frozen=True)
class Access:
    """Where each element of a row lies in an array. Offsets count elements."""

    array: int | None  # among the operands and then the results. None for an `Index`
    strides: tuple[int, ...]  # for each batch axis
    row: Piecewise  # offsets where the batch's indices are 0. Nothing is read in its gaps, and no store has any
    shifts: tuple[Shift, ...] = ()

    @cached_property
    def offsets(self) -> np.ndarray:
        return self.row.filled()

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.offsets))


class Binding(NamedTuple):
    """How a call hands over the arrays. It changes nothing of what the kernel computes."""

    buffers: tuple[int, ...]  # for each array: the equal parts that it comes in, such as one for each peer
    aliases: tuple[tuple[int, int], ...] = ()  # a result's array, and the operand whose buffer it takes
    spares: int = 0  # further results that nothing writes, each as large as a buffer of the first


@dataclass(frozen=True, eq=False)
class Kernel:
    """One with no transform is a copy. One with no op only gives memory for others to fill."""

    precision: str  # of its transforms: f32 or f64
    batch: tuple[int, ...]
    operands: tuple[Array, ...]
    results: tuple[Array, ...]
    accesses: tuple[Access, ...]
    ops: tuple[Op, ...]
    binding: Binding
    knobs: str = ""  # of its schedule, where they differ from the back end's choice
    stored_text: str = field(default="", repr=False)  # if it was read from one. Its name is a hash of that

    kind: ClassVar[str] = "rows"

    @cached_property
    def text(self) -> str:
        return self.stored_text or json.dumps(
            [FORMAT, self.kind, *_values(self)[:-1]], separators=(",", ":"), default=_values
        )

    @cached_property
    def name(self) -> str:
        """Says what it transforms, for reports and profilers, and ends with a hash of all the rest."""
        return PREFIX + self.label + hashlib.sha256(self.text.encode()).hexdigest()[:24]

    @property
    def label(self) -> str:
        return "".join(f"{dft.type}_{dft.length}_" for dft in self.transforms[:_MOST_NAMED])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        transforms = "+".join(f"{dft.type.lower()}{dft.length}" for dft in self.transforms)
        place = " in place" * bool(self.binding.aliases)
        return f"{transforms or ('copy' if self.ops else 'blank')} batch={list(self.batch)}{place}"

    @property
    def computes(self) -> bool:
        """Whether it does more than copy."""
        return bool(self.transforms)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.operands + self.results

    @cached_property
    def transforms(self) -> tuple[Dft, ...]:
        return tuple(op for op in self.ops if isinstance(op, Dft))

    @cached_property
    def stores(self) -> tuple[Store, ...]:
        return tuple(op for op in self.ops if isinstance(op, Store))

    @cached_property
    def moving(self) -> tuple[Access, ...]:
        """The accesses that load or store. The others give shifts or indices."""
        numbers = {op.access for op in self.ops if isinstance(op, Load | Store)}
        numbers.update(*((op.signal, op.weights) for op in self.ops if isinstance(op, Taps)))
        return tuple(self.accesses[number] for number in sorted(numbers))

    @cached_property
    def serial_axes(self) -> tuple[int, ...]:
        """Those that its stores reduce over. Rows that differ along any other are independent."""
        reducing = [self.accesses[store.access] for store in self.stores if store.function]
        return tuple(
            axis for axis, size in enumerate(self.batch) if size > 1 and any(not x.strides[axis] for x in reducing)
        )

    @cached_property
    def elements(self) -> tuple[str, ...]:
        """The type of each op's value."""
        found: list[str] = []
        for op in self.ops:
            if isinstance(op, Load | Store):
                found.append(self.array_of(self.accesses[op.access]).element)
            elif isinstance(op, Taps):
                found.append(self.precision)
            elif isinstance(op, Take | Dft | Reduce | Stage | Shifted):
                found.append(found[op.operands[0]])
            else:
                found.append(op.element if isinstance(op, Index | Constant | Map) else "i1")
        return tuple(found)

    @cached_property
    def points(self) -> int:
        """In all rows of its transforms, or of its stores if those are longer."""
        stored = sum(self.accesses[store.access].row.length for store in self.stores)
        return prod(self.batch) * max([stored, *(dft.length for dft in self.transforms)])

    @property
    def transformed_share(self) -> float:
        """The bytes that one transform reads and writes, as a share of all that it moves, and at most 1."""
        rows = (prod(self.batch) * dft.length * (1 if "R" in dft.type else 2) for dft in self.transforms)
        return min(2 * max(rows, default=0) * ELEMENT_BYTES[self.precision] / sum(x for _, x in self.touches()), 1)

    def with_knobs(self, knobs: str) -> Self:
        return replace(self, knobs=knobs, stored_text="")

    def array_of(self, access: Access) -> Array:
        assert access.array is not None
        return self.arrays[access.array]

    def is_store(self, access: Access) -> bool:
        return access.array is not None and access.array >= len(self.operands)

    def is_overwritten(self, access: Access) -> bool:
        return any(operand == access.array for _, operand in self.binding.aliases)

    def buffer_size(self, array: int) -> int:
        return self.arrays[array].size // self.binding.buffers[array]

    def buffers_of(self, array: int) -> range:
        """Their places among the call's operands, or among its results."""
        before = self.binding.buffers[len(self.operands) * (array >= len(self.operands)) : array]
        return range(sum(before), sum(before) + self.binding.buffers[array])

    def touched_bytes(self, access: Access) -> int:
        """In one call."""
        moves = [access, *(self.accesses[shift.access] for shift in access.shifts)]
        rows = prod(size for axis, size in enumerate(self.batch) if any(x.strides[axis] for x in moves))
        return min(rows * access.distinct, self.array_of(access).size) * self.array_of(access).item_bytes

    def touches(self) -> Iterator[tuple[int, int]]:
        """Each array that it loads or stores, with the bytes that it touches there."""
        for number, array in enumerate(self.arrays):
            if touched := sum(self.touched_bytes(access) for access in self.moving if access.array == number):
                yield number, min(touched, array.bytes)


def _values(record: Any) -> list[Any]:
    if isinstance(record, Piecewise):
        return list(record.pieces)
    values = [getattr(record, each.name) for each in fields(record)]
    return [type(record).__name__, *values] if isinstance(record, Op) else values
