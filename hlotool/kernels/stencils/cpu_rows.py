"""Computes one row of a stencil's loop in vectors. No address outside an array is read or written.

Where a map changes from one piece to the next, a vector has code of its own. So the others test no boundary.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from llvmlite import ir

from hlotool.kernels.code import BYTE, I32, TYPES, Value
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.description import ELEMENT_BYTES
from hlotool.kernels.evaluating import Parts, computed
from hlotool.kernels.ops import Index, Inside, Load, Op, Shifted, Stage, Store, Taps
from hlotool.kernels.stencils.description import Stencil
from hlotool.kernels.stencils.halos import Loop
from hlotool.layout.piecewise import Piecewise

_ACCUMULATORS = 8  # vectors that share each weight of a convolution, and hide the latency of its sum


class Row(NamedTuple):
    address: Value  # at which `offsets` count from 0
    offsets: Piecewise
    element: str
    parts: int

    @property
    def item_bytes(self) -> int:
        return ELEMENT_BYTES[self.element] * self.parts


class _Stretch(NamedTuple):
    """The lanes of a vector that lie in one piece."""

    lanes: range
    offset: int  # that lane 0 would have
    step: int


class RowWriter:
    def __init__(
        self,
        code: VectorCode,
        stencil: Stencil,
        loop: Loop,
        rows: Mapping[int | Shifted | Stage, Row],
        masks: Mapping[Inside, Value],
    ) -> None:
        """`masks` are those along outer axes."""
        self._code, self._stencil, self._loop, self._rows, self._masks = code, stencil, loop, rows, masks
        self._ops, self._length = [stencil.ops[number] for number in loop.ops], loop.shape[-1]
        loads = {op.access for op in self._ops if isinstance(op, Load)}
        self._uniform = {
            number: self._load(rows[number], 0, code.index(0))
            for number in loads
            if [piece.step for piece in rows[number].offsets.pieces if piece.start is not None] == [0]
            and rows[number].offsets.pieces[0].start is not None
        }

    def write(self, chunk: tuple[Value, Value] | None) -> None:
        """`chunk` is the part of the row that is wanted, in whole vectors, if not all."""
        code, lanes = self._code, self._code.lanes
        count = _ACCUMULATORS if any(isinstance(op, Taps) for op in self._ops) else 1
        for start, vectors in self._runs():
            if self._loop.gaps and not any(
                piece.start and at < start + lanes and start < at + piece.length
                for at, piece in self._loop.gaps[-1].placed()
            ):
                continue
            with ExitStack() as nest:
                first, limit = code.index(0), code.index(vectors)
                if chunk:
                    first, limit = (
                        (code.choose(end < start, 0, end - start + (lanes - 1)) // lanes).at_most(vectors)
                        for end in chunk
                    )
                    nest.enter_context(code.builder.if_then((first < limit).llvm))
                together = min(count, vectors)
                trip = (
                    nest.enter_context(code.loop((limit - first + (together - 1)) // together))
                    if vectors > together
                    else 0
                )
                numbers = [first + trip * together + place for place in range(together)]
                self._write_vectors(
                    start, [(number.at_most(limit - 1) if together > 1 else number) * lanes for number in numbers]
                )

    def _runs(self) -> Iterator[tuple[int, int]]:
        """The first index and the number of vectors that are alike. The last vector overlaps the one before."""
        lanes, whole = self._code.lanes, self._length // self._code.lanes
        maps = [row.offsets for row in self._rows.values()]
        maps += [op.row for op in self._ops if isinstance(op, Inside) and op not in self._masks]
        edges = {
            end for each in maps for at, _ in each.placed() for end in (at // lanes, -(-at // lanes)) if end < whole
        }
        yield from ((first * lanes, limit - first) for first, limit in pairwise(sorted({0, whole, *edges})))
        if self._length % lanes:
            yield self._length - lanes, 1

    def _write_vectors(self, start: int, moves: list[Value]) -> None:
        """At `start` and each move. All have the pieces of the vector at `start`."""
        sums = {op: self._summed(op, start, moves) for op in self._ops if isinstance(op, Taps)}
        reads = [
            self._reader(start, move, {op: each[place] for op, each in sums.items()})
            for place, move in enumerate(moves)
        ]
        stencil, loop = self._stencil, self._loop
        for move, values in zip(
            moves, computed(self._code, stencil.ops, stencil.elements, loop.ops, loop.sinks, reads), strict=True
        ):
            for sink in (stencil.ops[number] for number in loop.sinks):
                assert isinstance(sink, Store | Stage)
                row = self._rows[sink.access if isinstance(sink, Store) else sink]
                self._store(row, start, move, [values[operand] for operand in sink.operands])

    def _reader(self, start: int, move: Value, sums: Mapping[Taps, Value]) -> Callable[[Op], Value]:
        code = self._code
        loaded = cache(lambda key: self._uniform.get(key) or self._load(self._rows[key], start, move))

        def read(op: Op) -> Value:
            if isinstance(op, Load | Shifted):
                return loaded(op.access)[op.part] if isinstance(op, Load) else loaded(op)[0]
            if isinstance(op, Inside):
                present = {lane for stretch in self._stretches(op.row, start) for lane in stretch.lanes}
                return self._masks.get(op) or code.constant("i1", [lane in present for lane in range(code.lanes)])
            if isinstance(op, Index):
                return self._index(self._rows[op.access], start, move, op.element)
            assert isinstance(op, Taps)
            return sums[op]

        return read

    def _stretches(self, offsets: Piecewise, start: int) -> list[_Stretch]:
        lanes = (
            (range(max(at - start, 0), min(at + x.length - start, self._code.lanes)), at, x)
            for at, x in offsets.placed()
        )
        return [
            _Stretch(own, x.start + (start - at) * x.step, x.step)
            for own, at, x in lanes
            if own and x.start is not None
        ]

    def _index(self, row: Row, start: int, move: Value, element: str) -> Value:
        code, stretches = self._code, self._stretches(row.offsets, start)
        offsets = {lane: x.offset + lane * x.step for x in stretches for lane in x.lanes}
        first = code.op("trunc", row.address + move * (stretches[0].step if stretches else 0), TYPES[element])
        return code.op("add", code.splat(first), code.constant(element, [offsets.get(x, 0) for x in range(code.lanes)]))

    def _load(self, row: Row, start: int, move: Value) -> Parts:
        code, parts = self._code, row.parts
        scalar = BYTE if row.element == "i1" else TYPES[row.element]
        whole = Value(code, ir.Constant(ir.VectorType(scalar, parts * code.lanes), None))
        for lanes, offset, step in sorted(self._stretches(row.offsets, start), key=lambda x: -len(x.lanes)):
            address = row.address + (move * step + offset) * row.item_bytes
            if step == 1 and len(lanes) > 1:
                whole = self._load_lanes(
                    address, whole, [place // parts in lanes for place in range(parts * code.lanes)]
                )
                continue
            for lane in lanes[:1] if step == 0 else lanes:
                found = code.load(address + lane * step * row.item_bytes, ir.VectorType(scalar, parts))
                repeated = code.shuffle(found, found, [place % parts for place in range(parts * code.lanes)])
                own = lanes if step == 0 else [lane]
                places = range(parts * code.lanes)
                whole = code.shuffle(whole, repeated, [x + len(places) * (x // parts in own) for x in places])
        vectors = [code.shuffle(whole, whole, range(part, parts * code.lanes, parts)) for part in range(parts)]
        return (
            [code.op("icmp_unsigned", "!=", x, ir.Constant(x.llvm.type, None)) for x in vectors]
            if row.element == "i1"
            else vectors
        )

    def _load_lanes(self, address: Value, others: Value, wanted: list[bool]) -> Value:
        code, vector = self._code, others.llvm.type
        if all(wanted):
            return code.load(address, vector)
        return code.call(f"llvm.masked.load.{_spelled(others)}.p0", vector, address, I32(1), _mask(wanted), others)

    def _store(self, row: Row, start: int, move: Value, vectors: Parts) -> None:
        code, ((lanes, offset, step),), parts = self._code, self._stretches(row.offsets, start), row.parts
        if self._stencil.binding.aliases:  # the last vector's first lanes have read what the one before has written
            lanes = range(max(lanes.start, -start % code.lanes), lanes.stop)
        vectors = [code.op("zext", vectors[0], ir.VectorType(BYTE, code.lanes))] if row.element == "i1" else vectors
        whole = code.shuffle(
            vectors[0], vectors[-1], [x + part * code.lanes for x in range(code.lanes) for part in range(parts)]
        )
        address = row.address + (move * step + offset) * row.item_bytes
        if step == 1 and len(lanes) == code.lanes:
            code.store(whole, address)
        elif step == 1:
            mask = _mask([place // parts in lanes for place in range(parts * code.lanes)])
            code.call(f"llvm.masked.store.{_spelled(whole)}.p0", ir.VoidType(), whole, address, I32(1), mask)
        for lane in lanes if step != 1 else ():
            code.store(
                code.shuffle(whole, whole, range(lane * parts, (lane + 1) * parts)),
                address + lane * step * row.item_bytes,
            )

    def _summed(self, taps: Taps, start: int, moves: list[Value]) -> list[Value]:
        code, element = self._code, self._stencil.precision
        signal, weights, vector = self._rows[taps.signal], self._rows[taps.weights], code.type_of(element)
        totals = [code.variable(vector) for _ in moves]
        for total in totals:
            code.store(code.constant(element, 0.0), total)
        with ExitStack() as nest:
            for size, *strides in taps.box:
                tap = nest.enter_context(code.loop(size))
                signal, weights = (
                    x._replace(address=x.address + tap * (stride * x.item_bytes))
                    for x, stride in zip((signal, weights), strides, strict=True)
                )
            (weight,) = self._load(weights, start, code.index(0))
            for total, move in zip(totals, moves, strict=True):
                code.store(code.load(total, vector) + self._load(signal, start, move)[0] * weight, total)
        return [code.load(total, vector) for total in totals]


def _mask(wanted: list[bool]) -> ir.Constant:
    return ir.Constant(ir.VectorType(TYPES["i1"], len(wanted)), wanted)


def _spelled(vector: Value) -> str:
    return f"v{vector.llvm.type.count}{vector.llvm.type.element.intrinsic_name}"
