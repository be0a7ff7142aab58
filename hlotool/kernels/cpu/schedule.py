"""How a CPU runs a kernel. A *group* is the rows that one vector holds, and a *tile* is a few neighbouring groups."""

from collections.abc import Iterator
from dataclasses import dataclass

from hlotool.kernels.cpu import lanes
from hlotool.kernels.cpu.lanes import LINE_BYTES, Way
from hlotool.kernels.description import ELEMENT_BYTES, Kernel
from hlotool.kernels.sweeps import longest_buffer

_TILE_BYTES = 256 << 10
_STRETCH_BYTES = 256  # of memory at each index of a tile. Timed: less suffers from large strides, more leaves the cache


@dataclass(frozen=True)
class Schedule:
    axis: int  # of the batch, that is spread over the lanes
    vector_bytes: int
    groups: int  # in a tile
    radix: int  # the largest
    interleaved: int = 4  # elements of a sweep that calls a library
    cached_bytes: int = 1 << 20  # a larger array is prefetched

    def __str__(self) -> str:
        return (
            f"{8 * self.vector_bytes}-bit vectors along i{self.axis}, {self.groups} to a tile, radices to {self.radix}"
        )


def candidates(kernel: Kernel, vector_bytes: int) -> Iterator[Schedule]:
    radix = 16 if vector_bytes == 64 else 8  # AVX-512 has more registers
    for axis in lanes.ranked_axes(kernel, vector_bytes) if kernel.ops else [0]:
        yield Schedule(axis, vector_bytes, _groups(kernel, axis, vector_bytes), radix)


def _groups(kernel: Kernel, axis: int, vector_bytes: int) -> int:
    count = vector_bytes // ELEMENT_BYTES[kernel.precision]
    vectors = -(-kernel.batch[axis] // count)
    if not kernel.transforms:
        return vectors  # a copy keeps nothing in the cache, and reads best in long stretches
    across = [kernel.array_of(x) for x in kernel.moving if lanes.way_of(kernel, x, axis) is Way.ACROSS]
    if not (large := [array.item_bytes for array in across if array.bytes > _TILE_BYTES]):
        return 1
    fitting = _TILE_BYTES // (len(kernel.transforms) * longest_buffer(kernel) * 2 * vector_bytes * 9 // 8)
    most = max(min(_STRETCH_BYTES // (min(large) * count), fitting), LINE_BYTES // vector_bytes // 2, 1)
    return -(-vectors // -(-vectors // most))
