"""A kernel whose ops are settled, but not how its arrays are stored."""

from dataclasses import dataclass, replace
from functools import cached_property

from hlotool.ir import ValueType
from hlotool.kernels.description import Access, Array, Binding, Kernel, Shift
from hlotool.kernels.ops import Dft, Op, Store
from hlotool.layout import Shape, index_map
from hlotool.layout.index_map import Cuts, IndexMap
from hlotool.layout.piecewise import Piecewise
from hlotool.layout.view import Factor


@dataclass(frozen=True)
class Reach:
    """An access, over the segment's own batch."""

    array: int | None
    at: IndexMap
    shifts: tuple[Shift, ...] = ()


@dataclass(frozen=True, eq=False)
class Draft:
    precision: str
    ops: tuple[Op, ...]
    reaches: tuple[Reach, ...]
    types: tuple[ValueType, ...]  # of its operands, and then of its results
    operands: int
    binding: Binding

    @property
    def transforms(self) -> list[Dft]:
        return [op for op in self.ops if isinstance(op, Dft)]

    def reaches_of(self, array: int) -> list[Reach]:
        return [reach for reach in self.reaches if reach.array == array]

    def accumulates(self, array: int) -> bool:
        return any(isinstance(op, Store) and op.function and self.reaches[op.access].array == array for op in self.ops)

    def in_buffers(self, array: int, count: int) -> "Draft":
        """Itself, if the array cannot come in that many equal parts."""
        buffers = (*self.binding.buffers[:array], count, *self.binding.buffers[array + 1 :])
        apart = replace(self, binding=self.binding._replace(buffers=buffers))
        gives_shifts = any(self.reaches[shift.access].array == array for x in self.reaches for shift in x.shifts)
        is_plain = not gives_shifts and not any(reach.shifts for reach in self.reaches_of(array))
        return apart if is_plain and apart.cuts is not None else self

    @cached_property
    def cuts(self) -> Cuts | None:
        """None if its arrays share no loop nest, or an offset does not part into a buffer and a place in it."""
        maps: list[IndexMap | None] = [reach.at for reach in self.reaches]
        for reach in self.reaches:
            if reach.array is not None and (count := self.binding.buffers[reach.array]) > 1:
                maps.append(reach.at.transposed((count, self.types[reach.array].size // count), (1, 0)))
        return index_map.joined(at.cuts for at in maps if at) if all(maps) else None

    @cached_property
    def kernel(self) -> Kernel:
        sizes, strides = self._batch()
        arrays = tuple(Array(x.real_element, 1 + x.is_complex, x.size) for x in self.types)
        accesses = tuple(
            Access(reach.array, own, Piecewise.listing(reach.at.rows), reach.shifts)
            for reach, own in zip(self.reaches, strides, strict=True)
        )
        operands, results = arrays[: self.operands], arrays[self.operands :]
        return Kernel(self.precision, sizes, operands, results, accesses, self.ops, self.binding)

    def _batch(self) -> tuple[Shape, list[Shape]]:
        """Its sizes, and each reach's strides. Digits are merged wherever they are neighbours in every array."""
        assert self.cuts is not None
        digits = zip(*(reach.at.factors(self.cuts) for reach in self.reaches), strict=True)
        stores = [op.access for op in self.ops if isinstance(op, Store)]
        largest = max(stores, key=lambda number: self.types[self.reaches[number].array or 0].size)
        merged: list[tuple[Factor, ...]] = []
        for digit in sorted(digits, key=lambda digit: abs(digit[largest].stride)):
            if merged and all(map(self._continues, self.reaches, merged[0], digit)):
                merged[0] = tuple(minor._replace(size=minor.size * digit[0].size) for minor in merged[0])
            else:
                merged.insert(0, digit)
        merged.insert(0, (Factor(1, 0),) * len(self.reaches))  # a back end can always spread this axis over its lanes
        strides = [tuple(factor.stride for factor in factors) for factors in zip(*merged, strict=True)]
        return tuple(digit[0].size for digit in merged), strides

    def _continues(self, reach: Reach, minor: Factor, major: Factor) -> bool:
        count = 1 if reach.array is None else self.binding.buffers[reach.array]
        leaves_buffer = count > 1 and abs(major.stride) >= self.types[reach.array or 0].size // count > abs(
            minor.stride
        )
        return major.stride == minor.size * minor.stride and not leaves_buffer
