"""The interpreter: what a kernel means, in NumPy. Generated code is checked against this."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from hlotool.kernels.description import Access, Kernel
from hlotool.kernels.ops import Constant, Dft, Index, Load, Map, Op, Reduce, Store, Take, Where
from hlotool.kernels.scalars import SCALARS
from hlotool.kernels.stencils import reference as on_grids
from hlotool.kernels.stencils.description import Stencil
from hlotool.kernels.values import Read, Written, converted, dtype_of, joined, part_of

__all__ = ["Written", "dtype_of", "independent_rows", "numpy_transform", "written"]

Transform = Callable[[Dft, np.ndarray], np.ndarray]
"""Of rows, with no scaling."""


def numpy_transform(dft: Dft, rows: np.ndarray) -> np.ndarray:
    norm = "forward" if dft.type.startswith("I") else "backward"
    return getattr(np.fft, dft.type.lower())(rows, dft.length, norm=norm)


def independent_rows(kernel: Kernel) -> int:
    return prod(size for axis, size in enumerate(kernel.batch) if axis not in kernel.serial_axes)


def written(kernel: Kernel, rows: np.ndarray, read: Read, transform: Transform = numpy_transform) -> list[Written]:
    """`rows` are numbers below `independent_rows`. Each stands for all of the serial axes."""
    if isinstance(kernel, Stencil):
        return on_grids.written(kernel, rows, read)
    return _Interpreter(kernel, rows, read, transform).run()


class _Interpreter:
    def __init__(self, kernel: Kernel, rows: np.ndarray, read: Read, transform: Transform) -> None:
        self._kernel, self._read, self._transform = kernel, read, transform
        self._serial = prod(kernel.batch[axis] for axis in kernel.serial_axes)
        order = sorted(range(len(kernel.batch)), key=lambda axis: axis in kernel.serial_axes)
        numbers = (rows[:, None] * self._serial + np.arange(self._serial)).ravel()
        self._batch = np.array(np.unravel_index(numbers, [kernel.batch[axis] for axis in order]))[np.argsort(order)]
        self._loaded: dict[int, np.ndarray] = {}

    def run(self) -> list[Written]:
        values, found = list[np.ndarray](), []
        with np.errstate(all="ignore"):
            for op, element in zip(self._kernel.ops, self._kernel.elements, strict=True):
                value = self._value(op, [values[operand] for operand in op.operands])
                values.append(value if isinstance(op, Dft | Store) else converted(value, element))
                found += [self._written(op, value)] if isinstance(op, Store) else []
        return found

    def _value(self, op: Op, operands: list[np.ndarray]) -> np.ndarray:
        match op:
            case Load(number, part):
                if number not in self._loaded:
                    self._loaded[number] = self._elements(self._kernel.accesses[number])
                return part_of(self._loaded[number], part)
            case Index(number):
                return self._offsets(self._kernel.accesses[number])
            case Constant(_, number):
                return np.array(number)
            case Where(row):
                return row.table() >= 0
            case Take(row, part):
                return part_of(operands[0][:, row.filled()], part)
            case Dft():
                return self._transform(op, self._joined(operands, op.input_length))
            case Reduce(function, length):
                return _reduced(function, self._joined(operands, length), 1)[:, None]
            case Store(number):
                return self._joined(operands, self._kernel.accesses[number].row.length)
        assert isinstance(op, Map)
        return SCALARS[op.function].meaning(*operands)

    def _written(self, store: Store, values: np.ndarray) -> Written:
        access = self._kernel.accesses[store.access]
        assert access.array is not None
        if not store.function:
            return Written(access.array, self._offsets(access), values)
        values = _reduced(store.function, values.reshape(-1, self._serial, values.shape[1]), 1)
        return Written(access.array, self._offsets(access)[:: self._serial], values)

    def _offsets(self, access: Access) -> np.ndarray:
        offsets = (np.array(access.strides) @ self._batch)[:, None] + access.offsets
        for number, stride, most in access.shifts:
            offsets += np.clip(self._elements(self._kernel.accesses[number])[:, :1].astype(int), 0, most) * stride
        return offsets

    def _elements(self, access: Access) -> np.ndarray:
        assert access.array is not None
        return self._read(access.array, self._offsets(access))

    def _joined(self, parts: Sequence[np.ndarray], length: int) -> np.ndarray:
        return joined([np.broadcast_to(part, (self._batch.shape[1], length)) for part in parts])


def _reduced(function: str, values: np.ndarray, axis: int) -> np.ndarray:
    combine = SCALARS[function].meaning
    assert isinstance(combine, np.ufunc)
    return combine.reduce(values, axis, values.dtype)
