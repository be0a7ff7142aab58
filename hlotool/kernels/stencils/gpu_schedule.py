"""How a GPU runs a stencil. A block takes one tile, and holds each stage with its halo in shared memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from hlotool.kernels.description import ELEMENT_BYTES
from hlotool.kernels.gpu.schedule import THREADS, WARP, check_shared, residencies
from hlotool.kernels.knobs import Knobs, written
from hlotool.kernels.ops import Taps
from hlotool.kernels.stencils.description import Stencil
from hlotool.kernels.stencils.halos import Loop, loops_of, redundancy
from hlotool.layout import Shape

_THREADS = 256
_USUAL_BYTES = 48 << 10  # so that several blocks share a multiprocessor
_USUAL_POINTS = 2048
_MOST_REDUNDANCY = 2.5
_FLOPS_FOR_A_BYTE = 10  # that hide behind memory


@dataclass(frozen=True)
class Schedule:
    tile: Shape
    blocks: int
    threads: int
    resident: int  # threads that should share a multiprocessor, which limits their registers
    cost: float

    def __str__(self) -> str:
        return written(tile=self.tile, threads=self.threads, resident=self.resident)


def extents(loop: Loop, tile: Shape) -> Shape:
    return tuple(size + reach.width for size, reach in zip(tile, loop.reach, strict=True))


def stage_bytes(stencil: Stencil, tile: Shape) -> dict[int, int]:
    staged = ((sink, loop) for loop in loops_of(stencil) if loop.depth for sink in loop.sinks)
    return {x: -(-prod(extents(loop, tile)) * ELEMENT_BYTES[stencil.elements[x]] // 8) * 8 for x, loop in staged}


def can_schedule(stencil: Stencil, shared_bytes: int) -> bool:
    """cuDNN has the convolutions."""
    tile = _tile(stencil, shared_bytes, _USUAL_POINTS)
    fits = sum(stage_bytes(stencil, tile).values()) <= shared_bytes and redundancy(stencil, tile) <= _MOST_REDUNDANCY
    return fits and max(stencil.batch) < 1 << 30 and not any(isinstance(op, Taps) for op in stencil.ops)


def candidates(stencil: Stencil, shared_bytes: int) -> Iterator[Schedule]:
    knobs, tile = (
        Knobs(stencil.knobs, ("tile", "threads", "resident")),
        _tile(stencil, min(_USUAL_BYTES, shared_bytes), _USUAL_POINTS),
    )
    tile = tile if redundancy(stencil, tile) <= _MOST_REDUNDANCY else _tile(stencil, shared_bytes, _USUAL_POINTS)
    tile = knobs.shape("tile", tile, stencil.batch)
    check_shared(knobs, sum(stage_bytes(stencil, tile).values()), shared_bytes)
    threads = knobs.number("threads", _THREADS, THREADS)
    yield from (scheduled(stencil, tile, threads, resident) for resident in residencies(knobs))


def offers(stencil: Stencil, shared_bytes: int) -> Iterator[str]:
    usual = next(candidates(stencil, shared_bytes))
    tiles = dict.fromkeys(
        _tile(stencil, shared_bytes, points) for points in (_USUAL_POINTS // 4, _USUAL_POINTS, 4 * _USUAL_POINTS)
    )
    yield from (written(tile=tile) for tile in tiles if tile != usual.tile)
    yield from (written(threads=threads) for threads in (_THREADS // 2, 2 * _THREADS))


def scheduled(stencil: Stencil, tile: Shape, threads: int, resident: int) -> Schedule:
    flops = redundancy(stencil, tile) * sum(loop.weight for loop in loops_of(stencil)) * stencil.points
    cost = max(flops / _FLOPS_FOR_A_BYTE / sum(size for _, size in stencil.touches()), 1)
    return Schedule(
        tile, prod(-(-size // x) for size, x in zip(stencil.batch, tile, strict=True)), threads, resident, cost
    )


def _tile(stencil: Stencil, most_bytes: int, most_points: int) -> Shape:
    """A warp wide, and then doubled wherever that spares the most halo. Later axes win a tie."""
    tile = (*[1] * (len(stencil.batch) - 1), min(WARP, stencil.batch[-1]))
    while prod(tile) < most_points:
        wider = [
            (*tile[:axis], min(2 * tile[axis], size), *tile[axis + 1 :]) for axis, size in enumerate(stencil.batch)
        ]
        fitting = [x for x in wider[::-1] if x != tile and sum(stage_bytes(stencil, x).values()) <= most_bytes]
        if not fitting:
            break
        # Neighbours that are loaded are reused from the first-level cache, which also favours a compact tile.
        tile = min(fitting, key=lambda x: redundancy(stencil, x) + 0.1 * sum(1 / size for size in x[-3:]))
    return tile
