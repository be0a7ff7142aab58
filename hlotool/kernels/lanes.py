"""Which batch axis to spread over a machine's lanes, and how each array is then reached.

The choice counts cache lines and not vectors, so every host forms the same kernels.
"""

from enum import Enum
from functools import lru_cache
from itertools import groupby
from math import inf

from hlotool.kernels.description import ELEMENT_BYTES, Access, Kernel

LINE_BYTES = 64


class Way(Enum):
    """The value is its cost for each element."""

    SAME = 0  # all lanes read one element
    ACROSS = 1  # the lanes are neighbours in memory
    ALONG = 1.25  # a row lies together, so blocks of it are transposed
    SCATTERED = 6


def way_of(kernel: Kernel, access: Access, axis: int) -> Way:
    stride = access.strides[axis]
    if stride == 0 and access is not kernel.store:
        return Way.SAME
    if stride == 1:
        return Way.ACROSS
    line = LINE_BYTES // access.item_bytes
    in_runs = sum(length for length in map(len, runs(access)) if length >= line)
    is_blocked = access.element == kernel.precision and 2 * in_runs > len(access.rows) - access.rows.count(None)
    return Way.ALONG if is_blocked else Way.SCATTERED


def runs(access: Access) -> list[range]:
    """The stretches of a row that are contiguous in one buffer."""
    return _runs(access.rows, access.buffer_size)


@lru_cache(256)
def _runs(rows: tuple[int | None, ...], buffer_size: int) -> list[range]:
    def key(index: int) -> tuple[int, int] | None:
        offset = rows[index]
        return None if offset is None else (offset - index, offset // buffer_size)

    groups = (list(members) for place, members in groupby(range(len(rows)), key) if place is not None)
    return [range(indices[0], indices[-1] + 1) for indices in groups]


def cost(kernel: Kernel, axis: int) -> float:
    """The time for each element, where 1 is a kernel that has full vectors and reads and writes across them."""
    size, lanes = kernel.batch[axis], LINE_BYTES // 2 // ELEMENT_BYTES[kernel.precision]
    if any(len(access.buffers) > 1 and abs(access.strides[axis]) >= access.buffer_size for access in kernel.accesses):
        return inf  # a vector must lie in one buffer
    whole = kernel.points * 2 * ELEMENT_BYTES[kernel.precision]
    ways = [(way_of(kernel, access, axis), kernel.touched_bytes(access) / whole) for access in kernel.accesses]
    # A small array stays in the cache, but gathering from it is no faster for that.
    moving = sum(way.value * min(share + (0.5 if way is Way.SCATTERED else 0.1), 1) for way, share in ways)
    return (moving + 2) / 4 * (-(-size // lanes) * lanes / size)


def lane_axis(kernel: Kernel) -> int:
    """Of equally cheap axes, the one along which rows are stored closest together."""
    costs = {axis: cost(kernel, axis) for axis in range(len(kernel.batch))}
    longer = [axis for axis, size in enumerate(kernel.batch) if size > 1 and costs[axis] < inf]
    return min(longer or costs, key=lambda axis: (costs[axis], abs(kernel.store.strides[axis])))
