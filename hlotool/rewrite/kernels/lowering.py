"""Turns a segment into a kernel's ops. From each output backwards, copies become index maps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from hlotool.ir import Kind, Node, ValueType, constants
from hlotool.kernels.description import DTYPES, Binding, Shift
from hlotool.kernels.ops import Dft, Index, Load, Op, Reduce, Store, Take, Where
from hlotool.layout import index_map
from hlotool.layout.index_map import IndexMap
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common.ops import scalar_of
from hlotool.rewrite.kernels import arithmetic, copies, windows
from hlotool.rewrite.kernels.copies import Sources
from hlotool.rewrite.kernels.drafts import Draft, Reach
from hlotool.rewrite.kernels.growth import Segment
from hlotool.rewrite.kernels.op_list import OpList, Parts
from hlotool.rewrite.kernels.producers import Producers
from hlotool.rewrite.kernels.reductions import Partials

_MOST_OPENED = 80  # producers that one transform or store takes in
_MOST_STREAMS = 12  # stored arrays that they may come to read
_MOST_PARTS = 8  # of a concatenation
_MOST_REPEATS = 4  # of the members, on average. Each part of a concatenation evaluates the ops before it again

_Key = Node | tuple[Node, int] | None  # an operand, a result with its number among its op's, or no array


class TooManyRepeats(Exception):
    pass


def drafted(segment: Segment, producers: Producers, is_trial: bool = False) -> tuple[Draft, list[Node]]:
    """With its operands. A trial loads all producers, and raises `TooManyRepeats`."""
    return _Lowering(segment, producers, is_trial).draft()


class _Lowering:
    def __init__(self, segment: Segment, producers: Producers, is_trial: bool) -> None:
        self._segment, self._producers, self._is_trial = segment, producers, is_trial
        self._private, self._ops = producers.private_to(segment.maps), OpList()
        partials = (store for each in segment.reductions.values() for store in each.stores)
        self._cuts = index_map.joined(at.cuts for at in (*segment.maps.values(), *partials)) or ()
        self._reaches: dict[tuple[_Key, IndexMap, tuple[Shift, ...]], int] = {}
        self._known: dict[tuple[Node, IndexMap], Parts] = {}
        self._transforms: dict[tuple[Node, IndexMap], int] = {}
        self._opened, self._frontier = 0, set[Node]()
        channels = sum(
            len(copies.channels(at, x.shape)) for x, at in segment.maps.items() if x not in segment.reductions
        )
        self._evaluations_left = _MOST_REPEATS * channels

    def draft(self) -> tuple[Draft, list[Node]]:
        segment, results = self._segment, dict[_Key, ValueType]()
        for node in segment.outputs:
            if partials := segment.reductions.get(node):
                results |= {(node, number): each for number, each in enumerate(partials.types)}
                self._reduce(partials)
                continue
            results[node, 0], whole = node.type, segment.maps[node]
            for at in copies.channels(whole, node.shape) if segment.ffts else [whole]:
                self._ops.add(Store(self._reach((node, 0), at), "", self._afresh(node, at)))
        ops, reaches = self._live(self._ops.live())
        operands = list(dict.fromkeys(key for key, _, _ in reaches if isinstance(key, Node)))
        arrays = {key: number for number, key in enumerate([*operands, *results])}
        types = (*(operand.type for operand in operands), *results.values())
        precision = [*segment.ffts, *segment.outputs][0].type.real_element
        numbered = tuple(Reach(arrays.get(key), at, shifts) for key, at, shifts in reaches)
        return Draft(precision, ops, numbered, types, len(operands), Binding((1,) * len(types))), operands

    def _live(self, ops: list[Op]) -> tuple[tuple[Op, ...], list[tuple[_Key, IndexMap, tuple[Shift, ...]]]]:
        """Without the reaches that nothing uses."""
        reaches, used = list(self._reaches), {op.access for op in ops if isinstance(op, Load | Index | Store)}
        used |= {shift.access for number in used for shift in reaches[number][2]}
        place = {old: new for new, old in enumerate(sorted(used))}
        kept = [
            (key, at, tuple(x._replace(access=place[x.access]) for x in shifts))
            for key, at, shifts in map(reaches.__getitem__, place)
        ]
        return tuple(
            replace(x, access=place[x.access]) if isinstance(x, Load | Index | Store) else x for x in ops
        ), kept

    def _reach(self, key: _Key, at: IndexMap, shifts: tuple[Shift, ...] = ()) -> int:
        return self._reaches.setdefault((key, at, shifts), len(self._reaches))

    def _afresh(self, node: Node, at: IndexMap) -> Parts:
        """With an allowance of its own for producers."""
        before, self._opened, self._frontier = (self._opened, self._frontier), 0, set()
        value = self._value(node, at)
        self._opened, self._frontier = before
        return value

    def _reduce(self, partials: Partials) -> None:
        reduction, ops = partials.reduction, self._ops
        function, node = reduction.function, reduction.node

        def summand(at: IndexMap) -> Parts:
            first, *others = (self._afresh(array, at) for array in reduction.arrays)
            return arithmetic.product(ops, first, *others) if node.kind is Kind.DOT else first

        def folded(function: str, rows: Iterator[tuple[int, IndexMap]]) -> int:
            totals = (ops.add(Reduce(function, len(at.rows), (row,))) for row, at in rows)
            return reduce(partial(ops, function), (ops.add(Take(Piecewise.listing([0]), 0, (x,))) for x in totals))

        for store, channels in partials.stores.items():
            parts = list(zip(*map(summand, channels), strict=True))
            if len(store.rows) > 1:
                value = tuple(reduce(partial(ops, function), part) for part in parts)
            else:
                value = tuple(folded(function, zip(part, channels, strict=True)) for part in parts)
            ops.add(Store(self._reach((node, 0), store), function * bool(partials.serial), value))
            if reduction.has_index:
                hits = (
                    self._index_of(value[0], x, reduction.arrays[1], at)
                    for x, at in zip(parts[0], channels, strict=True)
                )
                ops.add(
                    Store(self._reach((node, 1), store), "", (folded("minimum", zip(hits, channels, strict=True)),))
                )

    def _index_of(self, extreme: int, row: int, indices: Node, at: IndexMap) -> int:
        """The index where the row has that value or NaN, and the largest integer elsewhere."""
        ops, element = self._ops, indices.type.element
        extreme = ops.repeated(extreme, len(at.rows))
        is_hit = ops("or", ops("EQ", row, extreme, element="i1"), ops("NE", row, row, element="i1"))
        return ops("select", is_hit, *self._afresh(indices, at), ops.constant(np.iinfo(DTYPES[element]).max, element))

    def _value(self, node: Node, at: IndexMap, is_repeated: bool = False) -> Parts:
        """`is_repeated` if a broadcast lies between it and the kernel."""
        if (node, at) not in self._known:
            computed = self._inside(node, at) if node in self._segment.maps else self._outside(node, at, is_repeated)
            self._known[node, at] = computed or self._loaded(node, at)
        return self._known[node, at]

    def _inside(self, node: Node, at: IndexMap) -> Parts:
        self._evaluations_left -= 1
        if self._is_trial and self._evaluations_left < 0:
            raise TooManyRepeats
        if node.kind is Kind.POINTWISE:
            return arithmetic.spelled(self._ops, node, [self._value(operand, at) for operand in node.operands])
        if node.kind is not Kind.FFT:
            return self._copied(node, at, copies.into_operands(node, at), is_repeated=False)
        rows, places = np.divmod([-1 if row is None else row for row in at.rows], node.shape[-1])
        taken = [
            (self._taken(node, at, row, np.where(rows == row, places, -1)), rows == row)
            for row in np.unique(rows[rows >= 0]).tolist()
        ]
        parts = self._merged(taken.pop()[0], taken)
        scale = self._ops.constant(1 / node.transform.lengths[0], node.type.real_element)
        return tuple(self._ops("multiply", part, scale) for part in parts) if node.transform.is_inverse else parts

    def _taken(self, fft: Node, at: IndexMap, row: int, places: np.ndarray) -> Parts:
        (operand,), length = fft.operands, fft.shape[-1]
        whole = copies.across_transform(IndexMap(at.batch, (row * length,)), length, operand.shape[-1])
        assert whole is not None
        if (fft, whole) not in self._transforms:
            dft = Dft(fft.transform.type, fft.transform.lengths[0], self._afresh(operand, whole))
            self._transforms[fft, whole] = self._ops.add(dft)
        source, picked = (self._transforms[fft, whole],), Piecewise.fitted(places)
        return tuple(self._ops.add(Take(picked, part, source)) for part in range(1 + fft.type.is_complex))

    def _merged(self, value: Parts, others: list[tuple[Parts, np.ndarray]]) -> Parts:
        for part, is_present in others:
            value = self._ops.select(self._ops.add(Where(Piecewise.fitted(np.where(is_present, 0, -1)))), part, value)
        return value

    def _outside(self, node: Node, at: IndexMap, is_repeated: bool) -> Parts | None:
        """None if it is better loaded than computed."""
        producers, element = self._producers, node.type.real_element
        # Other constants are loaded, so that the steps of a solver share a kernel whatever their coefficients.
        if (scalar := scalar_of(node)) is not None:
            if (zero := constants.value_of(scalar)) is None or zero != 0:
                return self._loaded(scalar, at.over_scalar())
            return tuple(self._ops.constant(x, element) for x in (zero.real, zero.imag)[: 1 + node.type.is_complex])
        if node.kind is Kind.IOTA and element in arithmetic.WIDE and not node.type.is_complex:
            index = self._ops.add(Index(self._reach(None, at), "i32" if node.type.size < 1 << 31 else "i64"))
            return (self._ops.converted(index, element),)
        is_near = producers.spans.together(node, self._segment.outputs[0]) or node in producers.generated
        has_room = self._opened < _MOST_OPENED and len(self._frontier) < _MOST_STREAMS
        if self._is_trial or node in producers.stored or not (is_near and has_room):
            return None
        if not producers.is_fusible(node):
            return self._looked_up(node, at)
        self._opened += 1
        self._frontier = (self._frontier - {node}) | (set(node.operands) - producers.generated)
        if node.kind is Kind.POINTWISE:
            if is_repeated or not (node in self._private or producers.is_recomputed(node)):
                return None
            return arithmetic.spelled(self._ops, node, [self._value(operand, at) for operand in node.operands])
        sources = copies.into_operands(node, at) if len(node.operands) <= _MOST_PARTS else None
        if sources is None or not self._suits(x for _, x in sources):
            return self._looked_up(node, at)
        return self._copied(node, at, sources, is_repeated or node.kind is Kind.BROADCAST)

    def _suits(self, maps: Iterator[IndexMap]) -> bool:
        """Whether they can join the loop nest. If so, they do."""
        cuts = index_map.joined([self._cuts, *(at.cuts for at in maps)])
        self._cuts = cuts or self._cuts
        return cuts is not None

    def _looked_up(self, node: Node, at: IndexMap) -> Parts | None:
        window = windows.read_by(node, at, self._producers)
        if window is None or not self._suits(iter([window.at, *(start.at for start in window.starts)])):
            return None
        shifts = tuple(Shift(self._reach(x.indices, x.at), x.stride, x.most) for x in window.starts)
        return self._loaded(window.array, window.at, shifts)

    def _copied(self, node: Node, at: IndexMap, sources: Sources | None, is_repeated: bool) -> Parts:
        assert sources is not None
        parts = [(self._value(operand, source, is_repeated), np.array(source.present)) for operand, source in sources]
        if node.kind is Kind.PAD and [source.present for _, source in sources] != [at.present]:
            return self._merged(self._value(node.operands[1], at.over_scalar(), is_repeated=True), parts)
        return self._one_load(parts) or self._merged(parts.pop()[0], parts)

    def _one_load(self, parts: list[tuple[Parts, np.ndarray]]) -> Parts | None:
        """If the parts all load from one array, as overlapping frames do."""
        reaches, loads = list(self._reaches), [self._ops.whole_load(value) for value, _ in parts]
        found = [reaches[load] for load in loads if load is not None]
        if not 1 < len(parts) == len(found) or len({(key, at.batch, shifts) for key, at, shifts in found}) > 1:
            return None
        array, first, shifts = found[0]
        if not isinstance(array, Node) or len(parts[0][0]) != 1 + array.type.is_complex:
            return None
        rows = np.full(len(first.rows), None)
        for (_, at, _), (_, is_present) in zip(found, parts, strict=True):
            rows[is_present] = np.array(at.rows, object)[is_present]
        return self._loaded(array, IndexMap(first.batch, tuple(rows)), shifts)

    def _loaded(self, node: Node, at: IndexMap, shifts: tuple[Shift, ...] = ()) -> Parts:
        number, element = self._reach(node, at, shifts), node.type.real_element
        return tuple(self._ops.add(Load(number, part), element) for part in range(1 + node.type.is_complex))
