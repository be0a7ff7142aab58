"""Which batch axis to spread over a machine's lanes, and how each array is then reached.

Blocks are cache lines, and costs are for vectors of half a line unless told, so every host forms the same kernels.
"""

from collections import defaultdict
from dataclasses import replace
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from math import inf, prod

import numpy as np

from hlotool.kernels.description import ELEMENT_BYTES, Access, Kernel, Shift
from hlotool.layout.piecewise import Piecewise

LINE_BYTES = 64
_MOST_INTERLEAVED = 1 << 13  # elements of a joined row, which a work buffer holds


class Way(Enum):
    """The value is its cost for each element."""

    SAME = 0  # all lanes read one element
    ACROSS = 1  # the lanes are neighbours in memory, in either order
    ALONG = 1.25  # a row lies together, so blocks of it are transposed
    LOOKED_UP = 2  # indices say where the lanes lie. They are often neighbours, as in a mirror image
    SCATTERED = 6


def shifts_along(kernel: Kernel, access: Access, axis: int) -> list[Shift]:
    return [shift for shift in access.shifts if kernel.accesses[shift.access].strides[axis]]


@lru_cache(256)
def interleaved(kernel: Kernel) -> dict[Access, Access]:
    """Stores that fill one contiguous row in turns, as a `stack` on the last axis does, each with that whole row."""
    turns = defaultdict[Access, list[Access]](list)
    for access in (kernel.accesses[store.access] for store in kernel.stores if not store.function):
        (length, start, step), *others = access.row.pieces
        if not others and start is not None and step > 1 and length * step <= _MOST_INTERLEAVED:
            first = start - start % step
            shifts = tuple(x._replace(access=kernel.accesses.index(kernel.accesses[x.access])) for x in access.shifts)
            row = Piecewise.taking(range(first, first + length * step))
            turns[replace(access, row=row, shifts=shifts)].append(access)
    return {
        access: whole
        for whole, own in turns.items()
        if sorted(offset for x in own for offset in x.offsets.tolist()) == whole.offsets.tolist()
        and len({x.row.length for x in own}) == 1
        and len(runs(kernel, whole)) == 1
        and whole.row.length >= block_length(kernel, whole)
        and kernel.array_of(whole).element != "i1"
        for access in own
    }


@lru_cache(4096)
def way_of(kernel: Kernel, access: Access, axis: int) -> Way:
    access = interleaved(kernel).get(access, access)
    stride, array, shifts = access.strides[axis], kernel.array_of(access), shifts_along(kernel, access, axis)
    if not shifts and stride == 0 and not kernel.is_store(access):
        return Way.SAME
    if not shifts and abs(stride) == 1:
        return Way.ACROSS
    in_runs = sum(length for length in map(len, runs(kernel, access)) if length >= block_length(kernel, access))
    if array.element != "i1" and 2 * in_runs > access.row.present.count:
        return Way.ALONG
    return Way.LOOKED_UP if stride == 0 and [shift.stride for shift in shifts] == [1] else Way.SCATTERED


def block_length(kernel: Kernel, access: Access) -> int:
    """The elements of a row that are transposed together: whole vectors of any width, and whole cache lines."""
    array = kernel.array_of(access)
    return LINE_BYTES // min(ELEMENT_BYTES[array.element], ELEMENT_BYTES[kernel.precision]) // array.parts


@lru_cache(1024)
def runs(kernel: Kernel, access: Access) -> list[range]:
    """The stretches of a row that are contiguous in one buffer."""
    assert access.array is not None
    offsets = access.row.table()
    breaks = np.flatnonzero((np.diff(offsets) != 1) | (np.diff(offsets // kernel.buffer_size(access.array)) != 0)) + 1
    return [range(*ends) for ends in pairwise([0, *breaks.tolist(), len(offsets)]) if offsets[ends[0]] >= 0]


def cost(kernel: Kernel, axis: int, vector_bytes: int = LINE_BYTES // 2) -> float:
    """The time for each element, where 1 is a kernel that has full vectors and reads and writes across them."""
    size, lanes = kernel.batch[axis], vector_bytes // ELEMENT_BYTES[kernel.precision]
    if axis in kernel.serial_axes or any(_spans_buffers(kernel, access, axis) for access in kernel.moving):
        return inf
    whole, rows = kernel.points * 2 * ELEMENT_BYTES[kernel.precision], prod(kernel.batch)
    moving = 0.0
    for access in kernel.moving:
        way, share = way_of(kernel, access, axis), kernel.touched_bytes(access) / whole
        # A small array stays in the cache, but gathering from it is no faster for that.
        most = rows * access.row.length / kernel.points
        moving += way.value * min(share + most * (0.5 if way is Way.SCATTERED else 0.1), most)
    return (moving + 2) / 4 * (-(-size // lanes) * lanes / size)


def _spans_buffers(kernel: Kernel, access: Access, axis: int) -> bool:
    """A vector must lie in one."""
    assert access.array is not None
    return kernel.binding.buffers[access.array] > 1 and abs(access.strides[axis]) >= kernel.buffer_size(access.array)


def spacing(kernel: Kernel, axis: int) -> int:
    """Between the rows of the largest store."""
    return abs(max(filter(kernel.is_store, kernel.moving), key=kernel.touched_bytes).strides[axis])


def ranked_axes(kernel: Kernel, vector_bytes: int = LINE_BYTES // 2) -> list[int]:
    """Of equally cheap axes, the first is the one along which rows are stored closest together."""
    costs = {axis: found for axis in range(len(kernel.batch)) if (found := cost(kernel, axis, vector_bytes)) < inf}
    longer = [axis for axis in costs if kernel.batch[axis] > 1]
    return sorted(longer or costs, key=lambda axis: (costs[axis], spacing(kernel, axis)))
