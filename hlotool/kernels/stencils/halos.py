"""Cuts a stencil into loops over its grids, and infers how far each must reach beyond a tile.

Every axis is taken as periodic, so a tile at one end finds the other end in its halo. An index outside the domain is
*virtual*, and stands for its remainder.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

from hlotool.kernels.ops import Load, Map, Shifted, Stage, Store, Taps
from hlotool.kernels.scalars import SCALARS
from hlotool.kernels.stencils.description import GridAccess, Stencil
from hlotool.layout import Shape
from hlotool.layout.piecewise import Piece, Piecewise

FARTHEST = 16  # that a point may read a stage from


class Reach(NamedTuple):
    """Offsets along one axis, with both ends included."""

    low: int
    high: int

    @property
    def width(self) -> int:
        return self.high - self.low


@dataclass(frozen=True)
class Loop:
    """It lists ops by their numbers."""

    depth: int
    shape: Shape
    ops: tuple[int, ...]
    sinks: tuple[int, ...]
    gaps: tuple[Piecewise, ...]  # along each axis, if it stores only a face
    reach: tuple[Reach, ...]  # beyond a tile's first and last point
    weight: float  # of its arithmetic and loads, for one point


def presence(row: Piecewise) -> Piecewise:
    """Gives 0 in the gaps, and 1 elsewhere."""
    return Piecewise(tuple(Piece(piece.length, int(piece.start is not None), 0) for piece in row.pieces))


def nearest(row: Piecewise, period: int) -> tuple[Piecewise, Reach]:
    """The same map to the virtual indices nearest each point, with no gaps, and how far it moves."""
    moved, offsets = list[Piece](), list[int]()
    for at, piece in row.placed():
        if piece.start is not None:
            piece = piece._replace(start=(start := piece.start - round((piece.start - at) / period) * period))
            offsets += [start - at, start - at + (piece.length - 1) * (piece.step - 1)]
        moved.append(piece)
    placed = Piecewise(tuple(moved)).placed()
    filled = Piecewise.of(Piece(x.length, at + offsets[0]) if x.start is None else x for at, x in placed)
    return filled, Reach(min(offsets), max(offsets))


def is_near(row: Piecewise, period: int) -> bool:
    return max(map(abs, nearest(row, period)[1])) <= FARTHEST


@lru_cache(256)
def loops_of(stencil: Stencil) -> tuple[Loop, ...]:
    """In the order in which they run."""
    groups: dict[tuple[int, Shape, tuple[Piecewise, ...]], list[int]] = {}
    for number, op in enumerate(stencil.ops):
        if isinstance(op, Stage):
            groups.setdefault((op.depth, op.shape, ()), []).append(number)
        elif isinstance(op, Store):
            axes = stencil.accesses[op.access].axes
            gaps = tuple(map(presence, axes)) if any(axis.has_gaps for axis in axes) else ()
            groups.setdefault((0, stencil.accesses[op.access].shape, gaps), []).append(number)
    loops, wanted = list[Loop](), dict[int, list[tuple[Reach, ...]]]()
    for (depth, shape, gaps), sinks in sorted(groups.items(), key=lambda group: group[0][0]):
        reaches = [reach for sink in sinks for reach in wanted[sink]] if depth else [(Reach(0, 0),) * len(shape)]
        reach = tuple(Reach(min(x.low for x in axis), max(x.high for x in axis)) for axis in zip(*reaches, strict=True))
        needed = _needed(stencil, sinks)
        for op in (stencil.ops[number] for number in needed):
            if isinstance(op, Shifted):
                moves = (nearest(*pair)[1] for pair in zip(op.axes, stencil.batch, strict=True))
                both = zip(reach, moves, strict=True)
                wanted.setdefault(op.operands[0], []).append(
                    tuple(Reach(a.low + b.low, a.high + b.high) for a, b in both)
                )
        weight = sum(map(_weight, (stencil.ops[number] for number in needed))) + 2 * len(sinks)
        loops.insert(0, Loop(depth, shape, tuple(needed), tuple(sinks), gaps, reach, 0 if gaps else weight))
    return tuple(loops)


def _needed(stencil: Stencil, sinks: list[int]) -> list[int]:
    needed = {operand for sink in sinks for operand in stencil.ops[sink].operands}
    for number in reversed(range(max(needed) + 1)):
        needed.update(op.operands if number in needed and isinstance(op := stencil.ops[number], Map) else ())
    return sorted(needed)


def _weight(op: object) -> float:
    if isinstance(op, Taps):
        return 2 * prod(size for size, _, _ in op.box)
    return SCALARS[op.function].weight if isinstance(op, Map) else isinstance(op, Load | Shifted)


def may_overwrite(stencil: Stencil, result: int, operand: int) -> bool:
    """Whether each point reads of the operand only the elements that it replaces, in the loop that does so."""

    def accesses(numbers: Iterable[int], array: int) -> list[GridAccess]:
        ops = (stencil.ops[number] for number in numbers)
        return [x for op in ops if isinstance(op, Load | Store) and (x := stencil.accesses[op.access]).array == array]

    def is_replaced(load: GridAccess, store: GridAccess) -> bool:
        pairs = (
            (at, x, own.pieces[0]) for row, own in zip(load.axes, store.axes, strict=True) for at, x in row.placed()
        )
        return all(
            x.start is None or (x.start == (y.start or 0) + at * y.step and (x.step == y.step or x.length == 1))
            for at, x, y in pairs
        )

    writing = [loop for loop in loops_of(stencil) if accesses(loop.sinks, result)]
    if len(writing) != 1 or writing[0].gaps or stencil.arrays[result] != stencil.arrays[operand]:
        return False
    loads, stores = accesses(writing[0].ops, operand), accesses(writing[0].sinks, result)
    is_read_elsewhere = any(accesses(loop.ops, operand) for loop in loops_of(stencil) if loop is not writing[0])
    is_plain = all(x in loads and not x.shifts for x in stencil.accesses if x.array == operand)
    return (
        is_plain
        and not is_read_elsewhere
        and all(any(is_replaced(x, y) and not y.shifts for y in stores) for x in loads)
    )


def redundancy(stencil: Stencil, tile: Shape) -> float:
    """The work in tiles of that shape, over the work without halos. Halos along an axis that is left out are free."""
    loops = loops_of(stencil)
    grown = (x.weight * prod(1 + reach.width / size for size, reach in zip(tile, x.reach, strict=False)) for x in loops)
    return sum(grown) / (sum(loop.weight for loop in loops) or 1)
