"""What a kernel computes, for any target.

A kernel runs once for each index of its `batch`, on one *row* of numbers. It evaluates a pointwise sweep, transforms
the row, evaluates the next sweep, and so on. The last sweep's value is stored. All arithmetic is on real numbers.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

FORMAT = 1
PREFIX = "hlotool_kernel_"
LONGEST = 4096
PRIMES = (2, 3, 5, 7)
ELEMENT_BYTES = {"i1": 1, "i32": 4, "i64": 8, "f32": 4, "f64": 8}
DTYPES = {"i1": "uint8", "i32": "int32", "i64": "int64", "f32": "float32", "f64": "float64"}


def is_smooth(length: int) -> bool:
    """Whether it is a product of the `PRIMES`."""
    return pow(prod(PRIMES), length.bit_length(), length) == 0


def supports(length: int) -> bool:
    return 1 < length <= LONGEST and is_smooth(length)


def filled(offsets: Sequence[int | None]) -> np.ndarray:
    """An absent one repeats its neighbour, so that reading it is safe and costs nothing."""
    present = np.flatnonzero([offset is not None for offset in offsets])
    nearest = present[np.searchsorted(present, range(len(offsets))).clip(max=len(present) - 1)]
    return np.array([offsets[index] for index in nearest])


class Shift(NamedTuple):
    """An offset that is known only when the kernel runs: a scalar, clamped to lie from 0 to `most`, times `stride`."""

    load: int
    stride: int
    most: int


@dataclass(frozen=True)
class Access:
    """Where a kernel finds each element of an array. Offsets count elements, as if its buffers lay end to end."""

    element: str  # of one part
    parts: int  # 2 for complex numbers
    buffers: tuple[int, ...]  # the operands or results that hold it, such as one for each peer
    buffer_size: int
    strides: tuple[int, ...]  # for each batch axis
    rows: tuple[int | None, ...]  # the offset of each index of the row. None is not read, and no store has it
    shifts: tuple[Shift, ...] = ()

    @property
    def item_bytes(self) -> int:
        return ELEMENT_BYTES[self.element] * self.parts

    @cached_property
    def filled_rows(self) -> np.ndarray:
        return filled(self.rows)

    @cached_property
    def distinct_rows(self) -> int:
        return len({*self.rows} - {None})

    @property
    def bytes(self) -> int:
        return self.item_bytes * self.buffer_size * len(self.buffers)


class Step(NamedTuple):
    """One op of a sweep. These have a `value`:

    - `load`: a load's number, and the part.
    - `transformed`: for each index of the row, the one to take from the last transform's result; and the part.
    - `constant`: the number.
    - `where`: for each index of the row, whether the result is true.
    """

    op: str
    element: str
    operands: tuple[int, ...] = ()  # earlier steps
    value: Any = None


@dataclass(frozen=True)
class Sweep:
    length: int
    steps: tuple[Step, ...]
    results: tuple[int, ...]  # a step for each part

    @property
    def loads(self) -> list[int]:
        return sorted({step.value[0] for step in self.steps if step.op == "load"})


class Fourier(NamedTuple):
    """No direction is scaled. An IRFFT ignores the imaginary parts of its first and middle frequency."""

    type: str  # FFT, IFFT, RFFT or IRFFT
    length: int


@dataclass(frozen=True)
class Kernel:
    """One with no transform is a copy. One with no sweep writes nothing, and only gives memory for others to fill."""

    precision: str  # f32 or f64
    batch: tuple[int, ...]
    loads: tuple[Access, ...]
    transforms: tuple[Fourier, ...]
    sweeps: tuple[Sweep, ...]  # one before each transform, and one after the last
    store: Access
    overwritten: int | None = None  # the operand whose buffer the result takes
    spares: int = 0  # further results, of as many bytes as each of the store's buffers. Nothing is written there

    @cached_property
    def text(self) -> str:
        return json.dumps([FORMAT, *_values(self)], separators=(",", ":"), default=_values)

    @cached_property
    def name(self) -> str:
        """Says what it transforms, for reports and profilers, and ends with a hash of all the rest."""
        transforms = "".join(f"{kind}_{length}_" for kind, length in self.transforms)
        return PREFIX + transforms + hashlib.sha256(self.text.encode()).hexdigest()[:24]

    @cached_property
    def swept(self) -> tuple[Access, ...]:
        """The loads that sweeps read. The others give shifts, or a buffer to overwrite."""
        return tuple(self.loads[number] for number in sorted({n for sweep in self.sweeps for n in sweep.loads}))

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (*self.swept, self.store)

    @property
    def points(self) -> int:
        return prod(self.batch) * max((sweep.length for sweep in self.sweeps), default=0)

    def touched_bytes(self, access: Access) -> int:
        """In one call."""
        batch = prod(size for size, stride in zip(self.batch, access.strides, strict=True) if stride)
        return batch * access.distinct_rows * access.item_bytes

    def may_overwrite(self, number: int) -> bool:
        """Whether each row of the result would replace only the same row of that load, once it has been read."""
        load, store = self.loads[number], self.store
        if len(load.buffers) > 1 or replace(load, buffers=(0,), rows=()) != replace(store, rows=()):
            return False
        if number in self.sweeps[-1].loads:  # that sweep stores one index before it loads the next
            return load.rows == store.rows
        return {*load.rows} <= {*store.rows, None}

    def __str__(self) -> str:
        transforms = "+".join(f"{kind.lower()}{length}" for kind, length in self.transforms)
        return f"{transforms or ('copy' if self.sweeps else 'blank')} batch={list(self.batch)}" + " in place" * (
            self.overwritten is not None
        )

    @staticmethod
    @lru_cache(256)
    def parsed(text: str) -> "Kernel":
        version, precision, batch, loads, transforms, sweeps, store, *options = _tuples(json.loads(text))
        if version != FORMAT:
            raise ValueError("a kernel has the format of a newer hlotool")
        return Kernel(
            precision,
            batch,
            tuple(map(_access, loads)),
            tuple(Fourier(*transform) for transform in transforms),
            tuple(Sweep(length, tuple(Step(*step) for step in steps), results) for length, steps, results in sweeps),
            _access(store),
            *options,
        )


def _values(record: Any) -> list[Any]:
    return [getattr(record, field.name) for field in fields(record)]


def _access(values: tuple[Any, ...]) -> Access:
    access = Access(*values)
    return replace(access, shifts=tuple(Shift(*shift) for shift in access.shifts))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
