"""How a CPU runs a stencil. Vectors run along the last axis, and a tile streams along the first that has a halo.

A stage then needs only a *ring* of the few planes that later loops still read.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from hlotool.kernels.cpu.host import VECTOR_BITS, Machine
from hlotool.kernels.description import ELEMENT_BYTES
from hlotool.kernels.knobs import Knobs, written
from hlotool.kernels.ops import Load, Shifted, Stage, Store
from hlotool.kernels.stencils.description import Stencil
from hlotool.kernels.stencils.halos import loops_of, nearest, redundancy
from hlotool.layout import Shape

SHORTEST_ROW = 16  # the widest vector
_NARROWEST_TILE = 8
_MOST_WORK_BYTES, _MOST_PINNED_BYTES = 4 << 20, 64 << 20
_MOST_CODE = 10_000  # instructions, which LLVM compiles in about 2 s. Its time grows with their square
_TILES_FOR_A_CORE = 8  # if they cost no halo
_ROW_CHUNK = 1 << 10  # the unit in which a row is shared among threads


@dataclass(frozen=True)
class Schedule:
    vector_bytes: int
    tile: Shape

    def __str__(self) -> str:
        return written(bits=8 * self.vector_bytes, tile=self.tile)


def streamed_axis(stencil: Stencil) -> int | None:
    outer = range(len(stencil.batch) - 1)
    has_halo = (axis for axis in outer if any(x.reach[axis] != (0, 0) for x in loops_of(stencil)))
    longer = [axis for axis in outer if stencil.batch[axis] > 1][-2:] or list(outer)
    return next(has_halo, longer[0] if longer else None)


def rings(stencil: Stencil) -> dict[int, int]:
    """The planes that each stage holds."""
    axis, loops = streamed_axis(stencil), loops_of(stencil)
    if axis is None:
        return {}
    newest = {sink: loop.reach[axis].high for loop in loops if loop.depth for sink in loop.sinks}
    oldest = dict(newest)
    for loop in loops:
        for op in (stencil.ops[number] for number in loop.ops):
            if isinstance(op, Shifted):
                read = loop.reach[axis].high + nearest(op.axes[axis], stencil.batch[axis])[1].low
                oldest[op.operands[0]] = min(oldest[op.operands[0]], read)
    return {stage: newest[stage] - oldest[stage] + 1 for stage in newest}


def work_bytes(stencil: Stencil, tile: Shape) -> int:
    """Roughly."""
    streamed, planes = streamed_axis(stencil), rings(stencil)
    return sum(
        planes[sink]
        * prod(tile[axis] + loop.reach[axis].width for axis in range(len(tile) - 1) if axis != streamed)
        * loop.shape[-1]
        * ELEMENT_BYTES[stencil.elements[sink]]
        for loop in loops_of(stencil)
        if loop.depth
        for sink in loop.sinks
    )


def _code_size(stencil: Stencil) -> int:
    """Roughly, in instructions. A strided row moves lane by lane, and each boundary has a copy of its loop's body."""
    total = 0
    for loop in loops_of(stencil):
        ops = [stencil.ops[number] for number in (*loop.ops, *loop.sinks)]
        rows = [stencil.accesses[x].row for x in {op.access for op in ops if isinstance(op, Load | Store)}]
        rows += [op.axes[-1] for op in ops if isinstance(op, Shifted)]
        strided = sum(any(x.length > 1 and x.step not in (0, 1) for x in row.pieces) for row in rows)
        copies = 2 + len({at // SHORTEST_ROW for row in rows for at, _ in row.placed() if at})
        total += copies * (len(ops) + 2 * SHORTEST_ROW * strided)
    return total


def can_schedule(stencil: Stencil) -> bool:
    if any(loop.shape[-1] < SHORTEST_ROW for loop in loops_of(stencil)) or _code_size(stencil) > _MOST_CODE:
        return False
    if len(stencil.batch) == 1:
        return not any(isinstance(op, Stage) for op in stencil.ops)
    return work_bytes(stencil, tuple(min(size, _NARROWEST_TILE) for size in stencil.batch)) <= _MOST_WORK_BYTES


def schedule(stencil: Stencil, machine: Machine) -> Schedule:
    knobs, domain, streamed = Knobs(stencil.knobs, ("bits", "tile")), stencil.batch, streamed_axis(stencil)
    largest = tuple(1 if axis < (streamed or 0) else size for axis, size in enumerate(domain))
    tile = knobs.shape("tile", _tile(stencil, machine.cache_bytes * 3 // 4, machine.cores), largest)
    if tile[-1] < domain[-1] and (tile[-1] % _ROW_CHUNK or loops_of(stencil)[0].depth):
        knobs.fail(f"a tile must hold whole rows of {domain[-1]}, or a multiple of {_ROW_CHUNK} if there is one stage")
    if "tile" in knobs and work_bytes(stencil, tile) > _MOST_PINNED_BYTES:
        knobs.fail(f"its stages need {work_bytes(stencil, tile)} bytes, and a thread may have {_MOST_PINNED_BYTES}")
    return Schedule(knobs.number("bits", 8 * machine.vector_bytes, VECTOR_BITS) // 8, tile)


def offers(stencil: Stencil, machine: Machine) -> Iterator[str]:
    usual, cache = schedule(stencil, machine), machine.cache_bytes
    limits = ((cache // 4, machine.cores), (2 * cache, machine.cores), (cache * 3 // 4, 4 * machine.cores))
    tiles = dict.fromkeys(_tile(stencil, *limit) for limit in limits)
    yield from (written(tile=x) for x in tiles if x != usual.tile and work_bytes(stencil, x) <= _MOST_PINNED_BYTES)
    if usual.vector_bytes == 64:
        yield written(bits=256)


def _tile(stencil: Stencil, cache_bytes: int, cores: int) -> Shape:
    """Its rings, and the planes of the arrays that it reads again, should fit the cache."""
    domain, streamed = stencil.batch, streamed_axis(stencil)
    parts = [size if axis < (streamed or 0) else 1 for axis, size in enumerate(domain)]
    middle = range((streamed or 0) + 1, len(domain) - 1)

    def tile() -> Shape:
        return tuple(-(-size // count) for size, count in zip(domain, parts, strict=True))

    def footprint() -> int:
        varying = (x for x in stencil.accesses if x.array is not None and any(piece.step for piece in x.row.pieces))
        planes = {(x.array, x.outer[streamed or 0]): stencil.array_of(x).item_bytes for x in varying}
        return work_bytes(stencil, tile()) + sum(planes.values()) * prod(tile()[axis] for axis in middle) * domain[-1]

    while (
        middle and footprint() > cache_bytes and tile()[widest := max(middle, key=tile().__getitem__)] > _NARROWEST_TILE
    ):
        parts[widest] += 1 + parts[widest] // 8
    is_staged = len(loops_of(stencil)) > 1 and loops_of(stencil)[0].depth > 0
    while streamed is not None and tile()[streamed] > 1 and prod(parts) < _TILES_FOR_A_CORE * cores:
        before = redundancy(stencil, tile()[:-1])
        parts[streamed] += 1
        if (
            prod(parts) > cores
            and (prod(parts) // parts[streamed] * (parts[streamed] - 1)) % cores == 0
            and before > 1.03
        ):
            parts[streamed] -= 1
            break
    if is_staged or prod(parts) >= 2 * cores:
        return tile()
    return (*tile()[:-1], min(-(-domain[-1] // (_TILES_FOR_A_CORE * cores * _ROW_CHUNK)) * _ROW_CHUNK, domain[-1]))
