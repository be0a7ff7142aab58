"""Checks what is particular to a stencil: the shapes of its grids, its halos, and the bounds of its accesses."""

from collections.abc import Iterator

from hlotool.kernels.ops import Index, Inside, Load, Shifted, Stage, Taps
from hlotool.kernels.stencils.description import GridAccess, Stencil
from hlotool.kernels.stencils.halos import Loop, is_near, loops_of, may_overwrite
from hlotool.layout.piecewise import Piecewise


def faults(stencil: Stencil) -> Iterator[str]:
    for loop in loops_of(stencil):
        if len(loop.shape) != len(stencil.batch) or any(map(int.__gt__, loop.shape, stencil.batch)):
            yield "a grid does not fit the domain"
        yield from (f"%{number} does not fit its grid" for number in loop.ops if not _fits(stencil, loop, number))
    boxes = [(op.signal, [(n, x) for n, x, _ in op.box]) for op in stencil.ops if isinstance(op, Taps)]
    boxes += [(op.weights, [(n, x) for n, _, x in op.box]) for op in stencil.ops if isinstance(op, Taps)]
    for number, box in [*((number, []) for number in range(len(stencil.accesses))), *boxes]:
        if (access := stencil.accesses[number]).array is not None and not _stays_inside(stencil, access, box):
            yield "an access leaves its array"
    for result, operand in stencil.binding.aliases:
        if any(x.array == operand for x in stencil.accesses) and not may_overwrite(stencil, result, operand):
            yield "it overwrites what another point reads"


def _fits(stencil: Stencil, loop: Loop, number: int) -> bool:
    match op := stencil.ops[number]:
        case Load() | Index():
            return stencil.accesses[op.access].shape == loop.shape
        case Taps(signal, weights):
            return stencil.accesses[signal].shape == stencil.accesses[weights].shape == loop.shape
        case Inside(axis, row):
            return row.length == loop.shape[axis]
        case Shifted(axes, (source,)):
            stage = stencil.ops[source]
            if not isinstance(stage, Stage) or stage.depth <= loop.depth:
                return False
            along = zip(axes, loop.shape, stage.shape, stencil.batch, strict=True)
            return all(
                x.length == own and _ends(x)[0] >= 0 and _ends(x)[1] < size and is_near(x, n)
                for x, own, size, n in along
            )
    return True


def _ends(row: Piecewise) -> tuple[int, int]:
    ends = [x.start + place * x.step for x in row.pieces if x.start is not None for place in (0, x.length - 1)]
    return min(ends), max(ends)


def _stays_inside(stencil: Stencil, access: GridAccess, box: list[tuple[int, int]]) -> bool:
    reaches = [(size - 1) * stride for size, stride in box] + [shift.most * shift.stride for shift in access.shifts]
    ends = [*map(_ends, access.axes), *((min(reach, 0), max(reach, 0)) for reach in reaches)]
    return sum(low for low, _ in ends) >= 0 and sum(high for _, high in ends) < stencil.array_of(access).size
