"""A stencil as the program of one block. A tile that meets no boundary takes a copy of the code with no tests."""

from contextlib import ExitStack
from functools import cache, reduce
from itertools import accumulate, pairwise
from math import prod
from operator import add, and_

from hlotool.kernels.code import TYPES, Value
from hlotool.kernels.description import ELEMENT_BYTES
from hlotool.kernels.evaluating import Parts, computed
from hlotool.kernels.gpu.threads import ThreadCode
from hlotool.kernels.ops import Index, Inside, Load, Op, Shifted, Store
from hlotool.kernels.stencils.description import GridAccess, Stencil
from hlotool.kernels.stencils.gpu_schedule import Schedule, extents, stage_bytes
from hlotool.kernels.stencils.halos import Loop, loops_of, nearest, presence
from hlotool.kernels.stencils.indexing import evaluated_at, shifted_by, without_gaps, wrapped
from hlotool.layout import view as views
from hlotool.layout.piecewise import Piecewise

_Known = list[int | None]
"""For each axis: the start of a tile whose maps have the same pieces as this one's, if all stay in one."""


def write_block(code: ThreadCode, stencil: Stencil, schedule: Schedule) -> int:
    """Gives the bytes of shared memory that it uses."""
    block, tile = _Block(code, stencil, schedule), schedule.tile
    interior = [_interior(stencil, axis, extent) for axis, extent in enumerate(tile)]
    tests = [(code.index(x.start - 1) < at) & (at < x.stop) for x, at in zip(interior, block.starts, strict=True) if x]
    for depth in dict.fromkeys(loop.depth for loop in loops_of(stencil)):
        loops = [loop for loop in loops_of(stencil) if loop.depth == depth]
        with code.builder.if_else(reduce(and_, tests, code.index(0) < int(bool(tests))).llvm) as (inner, outer):
            with inner:
                for loop in loops if tests else ():
                    block.write(loop, [x.start if x else None for x in interior])
            with outer:
                for loop in loops:
                    block.write(loop, [None] * len(tile))
        if depth:
            code.barrier()
    code.builder.ret_void()
    return sum(stage_bytes(stencil, tile).values())


def _interior(stencil: Stencil, axis: int, extent: int) -> range:
    """The longest run of tiles, by their starts, in which no map changes its piece."""
    loops = loops_of(stencil)
    edges = {
        edge
        for loop in loops
        for row in _maps(stencil, loop, axis)
        for edge in (0, *accumulate(x.length for x in row.pieces))
    }
    low, high = min(loop.reach[axis].low for loop in loops), max(loop.reach[axis].high for loop in loops)
    shortest = min(loop.shape[axis] for loop in loops)
    between = pairwise(sorted(edge for edge in {0, shortest, *edges} if edge <= shortest))
    return max(
        (range(-(-(start - low) // extent) * extent, stop - extent - high + 1, extent) for start, stop in between),
        key=len,
    )


def _maps(stencil: Stencil, loop: Loop, axis: int) -> list[Piecewise]:
    ops = [stencil.ops[number] for number in (*loop.ops, *loop.sinks)]
    maps = [stencil.accesses[op.access].axes[axis] for op in ops if isinstance(op, Load | Index | Store)]
    return maps + [
        op.axes[axis] if isinstance(op, Shifted) else op.row
        for op in ops
        if isinstance(op, Shifted) or (isinstance(op, Inside) and op.axis == axis)
    ]


class _Block:
    def __init__(self, code: ThreadCode, stencil: Stencil, schedule: Schedule) -> None:
        self._code, self._stencil, self._tile, self._threads = code, stencil, schedule.tile, schedule.threads
        counts = [-(-size // extent) for size, extent in zip(stencil.batch, self._tile, strict=True)]
        self.starts = [
            code.block // stride % count * x
            for stride, count, x in zip(views.strides_of(counts), counts, self._tile, strict=True)
        ]
        sizes = stage_bytes(stencil, self._tile)
        self._offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self._loops = {sink: loop for loop in loops_of(stencil) for sink in loop.sinks}

    def write(self, loop: Loop, known: _Known) -> None:
        code, stencil, box = self._code, self._stencil, extents(loop, self._tile)
        with ExitStack() as nest:
            item = code.thread + nest.enter_context(code.loop(-(-prod(box) // self._threads))) * self._threads
            local = [
                item // stride % size + x.low
                for stride, size, x in zip(views.strides_of(box), box, loop.reach, strict=True)
            ]
            nest.enter_context(code.builder.if_then((item < prod(box)).llvm))
            indices, tests = [start + offset for start, offset in zip(self.starts, local, strict=True)], []
            for axis in (axis for axis, start in enumerate(known) if start is None):
                indices[axis] = (
                    wrapped(indices[axis], stencil.batch[axis], loop.reach[axis].low) if loop.depth else indices[axis]
                )
                tests.append(indices[axis] < loop.shape[axis])
            tests += [code.index(0) < evaluated_at(code, *pair) for pair in zip(loop.gaps, indices, strict=False)]
            if tests:
                inside, outside = nest.enter_context(code.builder.if_else(reduce(and_, tests).llvm))
                with outside:  # a later loop reads these places in its gaps, and then discards them
                    for stage in loop.sinks if loop.depth else ():
                        element = stencil.elements[stage]
                        code.write([code.constant(element, 0)], self._in_stage(stage, local), element)
                nest.enter_context(inside)
            self._write_point(
                loop,
                local,
                indices,
                [None if x is None else x + reach.low for x, reach in zip(known, loop.reach, strict=True)],
            )

    def _write_point(self, loop: Loop, local: list[Value], indices: list[Value], known: _Known) -> None:
        """`local` counts from the tile's start."""
        code, stencil = self._code, self._stencil

        @cache
        def at(row: Piecewise, axis: int, is_wide: bool = False) -> Value:
            return evaluated_at(code, row, code.wide(indices[axis]) if is_wide else indices[axis], known[axis])

        def offset(access: GridAccess) -> Value:
            terms = [at(without_gaps(row), axis, True) for axis, row in enumerate(access.axes)]
            return reduce(
                add, [*terms, *(shifted_by(code, loaded(x.access, is_scalar=True)[0], x) for x in access.shifts)]
            )

        def address(access: GridAccess, is_scalar: bool = False) -> Value:
            array = code.parameters[access.array or 0]
            return array if is_scalar else array + offset(access) * stencil.array_of(access).item_bytes

        @cache
        def loaded(number: int, is_scalar: bool = False) -> Parts:
            element, parts, _ = stencil.array_of(access := stencil.accesses[number])
            return code.read(address(access, is_scalar), element, parts, is_constant=not stencil.is_overwritten(access))

        def read(op: Op) -> Value:
            if isinstance(op, Load):
                return loaded(op.access)[op.part]
            if isinstance(op, Index):
                return code.op("trunc", offset(stencil.accesses[op.access]), TYPES[op.element])
            if isinstance(op, Inside):
                return code.index(0) < at(presence(op.row), op.axis)
            assert isinstance(op, Shifted)
            moved = [
                local[axis] + at(nearest(row, stencil.batch[axis])[0], axis) - indices[axis]
                for axis, row in enumerate(op.axes)
            ]
            return code.read(self._in_stage(op.operands[0], moved), stencil.elements[op.operands[0]])[0]

        (values,) = computed(code, stencil.ops, stencil.elements, loop.ops, loop.sinks, [read])
        for sink in loop.sinks:
            op = stencil.ops[sink]
            place = address(stencil.accesses[op.access]) if isinstance(op, Store) else self._in_stage(sink, local)
            code.write([values[operand] for operand in op.operands], place, stencil.elements[sink])

    def _in_stage(self, stage: int, local: list[Value]) -> Value:
        loop = self._loops[stage]
        terms = zip(local, loop.reach, views.strides_of(extents(loop, self._tile)), strict=True)
        place = reduce(add, ((index - reach.low) * stride for index, reach, stride in terms))
        return self._code.shared + (place * ELEMENT_BYTES[self._stencil.elements[stage]] + self._offsets[stage])
