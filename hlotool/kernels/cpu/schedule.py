"""How a CPU runs a kernel. A *group* is the rows that one vector holds, and a *tile* is a few neighbouring groups."""

from collections.abc import Iterator
from dataclasses import dataclass

from hlotool.kernels.cpu import lanes
from hlotool.kernels.cpu.host import VECTOR_BITS, Machine
from hlotool.kernels.cpu.lanes import LINE_BYTES, Way
from hlotool.kernels.description import ELEMENT_BYTES, Kernel
from hlotool.kernels.knobs import Knobs, written
from hlotool.kernels.sweeps import longest_buffer, most_live

_TILE_SHARE = 4  # times that a tile's buffers fit the cache, which leaves room for its arrays and the next tile's
_STRETCH_BYTES = 256  # of memory at each index of a tile. Timed: less suffers from large strides, more leaves the cache
_MOST_GROUPS = 64
_RIVAL_COST = 1.5  # of another axis that is worth trying


@dataclass(frozen=True)
class Schedule:
    axis: int  # of the batch, that is spread over the lanes
    vector_bytes: int
    groups: int  # in a tile
    radix: int  # the largest
    prefetches: bool  # the next tile, while it transforms

    def __str__(self) -> str:
        return written(
            lanes=self.axis, bits=8 * self.vector_bytes, groups=self.groups, radix=self.radix, prefetch=self.prefetches
        )


def schedule(kernel: Kernel, machine: Machine) -> Schedule:
    knobs = Knobs(kernel.knobs, ("lanes", "bits", "groups", "radix", "prefetch"))
    vector_bytes = knobs.number("bits", 8 * machine.vector_bytes, VECTOR_BITS) // 8
    axes = lanes.ranked_axes(kernel, vector_bytes) if kernel.ops else [0]
    axis = knobs.number("lanes", axes[0], sorted(axes))
    groups = knobs.number(
        "groups", _groups(kernel, axis, vector_bytes, machine), range(1, _most_groups(kernel, axis, vector_bytes) + 1)
    )
    radix = knobs.number("radix", 16 if machine.vector_bytes == 64 else 8, (4, 8, 16, 32))  # AVX-512 has more registers
    is_streamed = max(array.bytes for array in kernel.arrays) > machine.cache_bytes
    return Schedule(axis, vector_bytes, groups, radix, knobs.switch("prefetch", is_streamed))


def offers(kernel: Kernel, machine: Machine) -> Iterator[str]:
    usual = schedule(kernel, machine)
    most = _most_groups(kernel, usual.axis, usual.vector_bytes)
    for groups in dict.fromkeys([min(2 * usual.groups, most), max(usual.groups // 2, 1), min(4 * usual.groups, most)]):
        yield from [written(groups=groups)] * (groups != usual.groups)
    yield written(prefetch=not usual.prefetches)
    yield written(radix=8 if usual.radix == 16 else 16)
    if usual.vector_bytes == 64:
        yield written(bits=256)
    for axis in lanes.ranked_axes(kernel, usual.vector_bytes)[1:2]:
        if lanes.cost(kernel, axis, usual.vector_bytes) <= _RIVAL_COST * lanes.cost(
            kernel, usual.axis, usual.vector_bytes
        ):
            yield written(lanes=axis)


def _vectors(kernel: Kernel, axis: int, vector_bytes: int) -> int:
    return -(-kernel.batch[axis] * ELEMENT_BYTES[kernel.precision] // vector_bytes)


def _most_groups(kernel: Kernel, axis: int, vector_bytes: int) -> int:
    return min(_vectors(kernel, axis, vector_bytes), _MOST_GROUPS)


def _groups(kernel: Kernel, axis: int, vector_bytes: int, machine: Machine) -> int:
    count, vectors = vector_bytes // ELEMENT_BYTES[kernel.precision], _vectors(kernel, axis, vector_bytes)
    if not kernel.transforms:
        return vectors  # a copy keeps nothing in the cache, and reads best in long stretches
    across = [kernel.array_of(x) for x in kernel.moving if lanes.way_of(kernel, x, axis) is Way.ACROSS]
    if not (large := [array.item_bytes for array in across if _TILE_SHARE * array.bytes > machine.cache_bytes]):
        return 1
    buffers = min(len(kernel.transforms), most_live(kernel) + 1)
    fitting = machine.cache_bytes // _TILE_SHARE // (buffers * longest_buffer(kernel) * 2 * vector_bytes * 9 // 8)
    most = max(min(_STRETCH_BYTES // (min(large) * count), fitting), LINE_BYTES // vector_bytes // 2, 1)
    return -(-vectors // -(-vectors // most))
