"""The interpreter's part for stencils. It evaluates only the points that a sample needs."""

from itertools import product

import numpy as np

from hlotool.kernels.ops import Constant, Index, Inside, Load, Map, Shifted, Store, Taps
from hlotool.kernels.scalars import SCALARS
from hlotool.kernels.stencils.description import GridAccess, Stencil
from hlotool.kernels.stencils.halos import Loop, loops_of
from hlotool.kernels.values import Read, Written, converted, joined, part_of

_Points = tuple[np.ndarray, ...]  # indices along each axis


def written(stencil: Stencil, points: np.ndarray, read: Read) -> list[Written]:
    """`points` are numbered through the domain. Each is a row of length 1."""
    sample, loops = np.unravel_index(points, stencil.batch), loops_of(stencil)
    wanted: dict[int, list[np.ndarray]] = {}
    at: dict[Loop, np.ndarray] = {}
    for loop in reversed(loops):
        if loop.depth:
            at[loop] = np.unique(np.concatenate([each for sink in loop.sinks for each in wanted[sink]]))
        else:
            is_inside = [index < size for index, size in zip(sample, loop.shape, strict=True)]
            is_inside += [
                row.table().take(index, mode="clip") > 0 for index, row in zip(sample, loop.gaps, strict=False)
            ]
            at[loop] = points[np.all(is_inside, 0)]
        for op in (stencil.ops[number] for number in loop.ops):
            if isinstance(op, Shifted):
                wanted.setdefault(op.operands[0], []).append(
                    _picked(stencil, op, np.unravel_index(at[loop], stencil.batch))
                )
    stages, found = dict[int, tuple[np.ndarray, np.ndarray]](), []
    for loop in loops:
        indices, values = np.unravel_index(at[loop], stencil.batch), dict[int, np.ndarray]()
        with np.errstate(all="ignore"):
            for number in loop.ops:
                value = _value(stencil, number, indices, values, stages, read)
                values[number] = converted(np.broadcast_to(value, at[loop].shape), stencil.elements[number])
        for sink in loop.sinks:
            value = joined([values[operand] for operand in stencil.ops[sink].operands])
            if isinstance(store := stencil.ops[sink], Store):
                access = stencil.accesses[store.access]
                found.append(
                    Written(access.array or 0, _offsets(stencil, access, indices, read)[:, None], value[:, None])
                )
            stages[sink] = at[loop], value
    return found


def _value(
    stencil: Stencil,
    number: int,
    at: _Points,
    values: dict[int, np.ndarray],
    stages: dict[int, tuple[np.ndarray, np.ndarray]],
    read: Read,
) -> np.ndarray:
    def loaded(number: int, further: int = 0) -> np.ndarray:
        access = stencil.accesses[number]
        return read(access.array or 0, _offsets(stencil, access, at, read) + further)

    match op := stencil.ops[number]:
        case Load(access, part):
            return part_of(loaded(access), part)
        case Index(access):
            return _offsets(stencil, stencil.accesses[access], at, read)
        case Constant(_, constant):
            return np.array(constant)
        case Inside(axis, row):
            return row.table()[at[axis]] >= 0
        case Shifted(_, (source,)):
            points, held = stages[source]
            return held[points.searchsorted(_picked(stencil, op, at))]
        case Taps(signal, weights, box):
            steps = np.array([strides for _, *strides in box])
            further = (np.array(tap) @ steps for tap in product(*(range(size) for size, _, _ in box)))
            return sum((loaded(signal, x) * loaded(weights, w) for x, w in further), np.zeros(()))
    assert isinstance(op, Map)
    return SCALARS[op.function].meaning(*(values[operand] for operand in op.operands))


def _picked(stencil: Stencil, op: Shifted, at: _Points) -> np.ndarray:
    return np.ravel_multi_index([axis.filled()[index] for axis, index in zip(op.axes, at, strict=True)], stencil.batch)


def _offsets(stencil: Stencil, access: GridAccess, at: _Points, read: Read) -> np.ndarray:
    offsets = np.sum([axis.filled()[index] for axis, index in zip(access.axes, at, strict=True)], 0)
    for number, stride, most in access.shifts:
        offsets += np.clip(read(stencil.accesses[number].array or 0, np.zeros(1, int)).item(), 0, most) * stride
    return offsets
