"""Turns a segment into a kernel, together with the ops that feed it. How its arrays are stored is still open."""

from collections.abc import Set
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate

from hlotool.ir import Graph, Kind, Node, Spans, ValueType, table, walks
from hlotool.kernels.description import Access, Fourier, Kernel, Shift, Sweep
from hlotool.layout import Shape, index_map
from hlotool.layout.index_map import Cuts, IndexMap
from hlotool.layout.view import Factor
from hlotool.rewrite.common import is_op
from hlotool.rewrite.common.ops import generated_values, scalar_of
from hlotool.rewrite.kernels import arithmetic, copies
from hlotool.rewrite.kernels.arithmetic import Parts, Steps
from hlotool.rewrite.kernels.copies import Sources
from hlotool.rewrite.kernels.segments import Segment

_MOST_OPENED = 80  # producers that one sweep takes in
_MOST_STREAMS = 12  # stored arrays that it may come to read
_MOST_PRODUCERS = 200
_MOST_RECOMPUTED = 10  # ops that others need too
_MOST_PARTS = 8  # of a concatenation


@dataclass(frozen=True)
class Array:
    type: ValueType
    at: IndexMap
    buffers: int = 1  # equal parts, each a buffer of its own
    shifts: tuple[Shift, ...] = ()

    @property
    def cuts(self) -> Cuts | None:
        """None if an offset does not part into a buffer and a place in it, digit by digit."""
        if self.buffers == 1:
            return self.at.cuts
        apart = self.at.transposed((self.buffers, self.type.size // self.buffers), (1, 0))
        return index_map.joined([self.at.cuts, apart.cuts]) if apart else None

    def continues(self, minor: Factor, major: Factor) -> bool:
        leaves_buffer = abs(major.stride) >= self.type.size // self.buffers > abs(minor.stride)
        return major.stride == minor.size * minor.stride and not leaves_buffer

    def access(self, first_buffer: int, strides: Shape) -> Access:
        buffers, size = tuple(range(first_buffer, first_buffer + self.buffers)), self.type.size // self.buffers
        return Access(
            self.type.real_element, 1 + self.type.is_complex, buffers, size, strides, self.at.rows, self.shifts
        )


@dataclass(frozen=True, eq=False)
class Draft:
    transforms: tuple[Fourier, ...]
    precision: str
    sweeps: tuple[Sweep, ...]
    loads: tuple[Array, ...]  # one for each operand of its node
    store: Array

    @property
    def cuts(self) -> Cuts | None:
        """None if its arrays share no loop nest."""
        each = [cuts for array in (*self.loads, self.store) if (cuts := array.cuts) is not None]
        return index_map.joined(each) if len(each) > len(self.loads) else None

    def kernel(self) -> Kernel:
        sizes, (*strides, store_strides) = self._batch()
        firsts = accumulate((load.buffers for load in self.loads), initial=0)
        loads = tuple(map(Array.access, self.loads, firsts, strides))
        return Kernel(self.precision, sizes, loads, self.transforms, self.sweeps, self.store.access(0, store_strides))

    def _batch(self) -> tuple[Shape, list[Shape]]:
        """Its sizes, and each array's strides. Digits are merged wherever they are neighbours in every array."""
        arrays, cuts = (*self.loads, self.store), self.cuts
        assert cuts is not None
        digits = zip(*(array.at.factors(cuts) for array in arrays), strict=True)
        merged: list[tuple[Factor, ...]] = []
        for digit in sorted(digits, key=lambda digit: digit[-1].stride):
            if merged and all(map(Array.continues, arrays, merged[0], digit)):
                merged[0] = tuple(minor._replace(size=minor.size * digit[0].size) for minor in merged[0])
            else:
                merged.insert(0, digit)
        merged.insert(0, (Factor(1, 0),) * len(arrays))  # a back end can always spread this axis over its lanes
        strides = [tuple(factor.stride for factor in factors) for factors in zip(*merged, strict=True)]
        return tuple(digit[0].size for digit in merged), strides


class Drafter:
    def __init__(self, graph: Graph, stored: Set[Node]) -> None:
        """`stored` are the values that kernels give."""
        self.stored, self.spans, self.generated = stored, Spans(graph), generated_values(graph)
        self._graph, self._users = graph, graph.users()
        self._position = {node: position for position, node in enumerate(graph.nodes)}

    def draft(self, segment: Segment) -> tuple[Draft, list[Node]]:
        """With its operands."""
        lowering = _Lowering(self, segment, self._private_producers(segment))
        ffts, last = segment.ffts, segment.last
        sweeps = tuple(map(lowering.sweep, [*(fft.operands[0] for fft in ffts), last]))
        transforms = tuple(Fourier(fft.transform.type, fft.transform.lengths[0]) for fft in ffts)
        loads = tuple(Array(node.type, at) for node, at in lowering.loads)
        draft = Draft(
            transforms, [*ffts, last][0].type.real_element, sweeps, loads, Array(last.type, segment.maps[last])
        )
        return draft, [node for node, _ in lowering.loads]

    def is_recomputed(self, node: Node) -> bool:
        """Whether it is a few ops on one array that is stored anyway. Loading it would make XLA store it too."""
        ops = walks.reachable(node, lambda op: op.operands if self._is_transient(op) else ())
        arrays = [op for op in ops if not (self._is_transient(op) or op in self.generated)]
        return len(arrays) == 1 and len(ops) <= _MOST_RECOMPUTED

    def _is_transient(self, node: Node) -> bool:
        is_fused = node.kind is Kind.RESHAPE or (arithmetic.can_spell(node) and not is_op(node, "divide", "sqrt"))
        return is_fused and node not in self.stored and node not in self.generated

    def _private_producers(self, segment: Segment) -> set[Node]:
        """The ops that only the segment needs, directly or not."""
        private, seen, queue = set[Node](), set(segment.maps), [-self._position[node] for node in segment.maps]
        queue.sort()
        while queue and len(private) < _MOST_PRODUCERS:
            node = self._graph.nodes[-heappop(queue)]
            if node in segment.maps or (private.issuperset(self._users[node]) and _is_fusible(node)):
                private.add(node)
                for operand in set(node.operands) - seen - self.stored:
                    if operand in self._position:
                        seen.add(operand)
                        heappush(queue, -self._position[operand])
        return private


def _is_fusible(node: Node) -> bool:
    return table.entry_of(node).copies or arithmetic.can_spell(node)


class _Lowering:
    def __init__(self, drafter: Drafter, segment: Segment, private: Set[Node]) -> None:
        self._drafter, self._segment, self._private = drafter, segment, private
        self._cuts = index_map.joined(at.cuts for at in segment.maps.values()) or ()
        self.loads: dict[tuple[Node, IndexMap], int] = {}

    def sweep(self, end: Node) -> Sweep:
        self._steps, self._known = Steps(), dict[tuple[Node, IndexMap], Parts]()
        self._opened, self._frontier = 0, set[Node]()
        at = self._segment.maps.get(end) or IndexMap.dense(end.shape)
        return self._steps.sweep(len(at.rows), self._value(end, at))

    def _value(self, node: Node, at: IndexMap, is_repeated: bool = False) -> Parts:
        """`is_repeated` if a broadcast lies between it and the kernel."""
        if (node, at) not in self._known:
            computed = self._inside(node, at) if node in self._segment.maps else self._outside(node, at, is_repeated)
            self._known[node, at] = computed or self._loaded(node, at)
        return self._known[node, at]

    def _inside(self, node: Node, at: IndexMap) -> Parts:
        steps, element = self._steps, node.type.real_element
        if node.kind is Kind.POINTWISE:
            return steps.pointwise(node, [self._value(operand, at) for operand in node.operands])
        if node.kind is not Kind.FFT:
            return self._copied(node, at, copies.into_operands(node, at), is_repeated=False)
        assert at.batch == self._segment.maps[node].batch
        parts = tuple(steps.leaf("transformed", element, (at.rows, part)) for part in range(1 + node.type.is_complex))
        scale = steps.constant(1 / node.transform.lengths[0], element)
        return tuple(steps("multiply", part, scale) for part in parts) if node.transform.is_inverse else parts

    def _outside(self, node: Node, at: IndexMap, is_repeated: bool) -> Parts | None:
        """None if it is better loaded than computed."""
        drafter = self._drafter
        # Other constants are loaded, so that the steps of a solver share a kernel whatever their coefficients.
        if (scalar := scalar_of(node)) is not None:
            if (zero := scalar.value) is None or zero != 0:
                return self._loaded(scalar, at.over_scalar())
            return tuple(
                self._steps.constant(x, node.type.real_element)
                for x in (zero.real, zero.imag)[: 1 + node.type.is_complex]
            )
        is_near = drafter.spans.together(node, self._segment.last) or node in drafter.generated
        has_room = self._opened < _MOST_OPENED and len(self._frontier) < _MOST_STREAMS
        if node in drafter.stored or not (_is_fusible(node) and is_near and has_room):
            return None
        self._opened += 1
        self._frontier = (self._frontier - {node}) | (set(node.operands) - drafter.generated)
        if node.kind is Kind.POINTWISE:
            is_cheap = node in self._private or node in drafter.generated or is_op(node, "real", "imag", "convert")
            if is_repeated or not (is_cheap or drafter.is_recomputed(node)):
                return None
            return self._steps.pointwise(node, [self._value(operand, at) for operand in node.operands])
        sources = copies.into_operands(node, at) if len(node.operands) <= _MOST_PARTS else None
        if sources is None or (cuts := index_map.joined([self._cuts, *(x.cuts for _, x in sources)])) is None:
            return None
        self._cuts = cuts
        return self._copied(node, at, sources, is_repeated or node.kind is Kind.BROADCAST)

    def _copied(self, node: Node, at: IndexMap, sources: Sources | None, is_repeated: bool) -> Parts:
        assert sources is not None
        parts = [(self._value(operand, source, is_repeated), source) for operand, source in sources]
        is_padded = node.kind is Kind.PAD and [source.present for _, source in parts] != [at.present]
        value = self._value(node.operands[1], at.over_scalar(), is_repeated=True) if is_padded else parts.pop()[0]
        for part, source in parts:
            value = self._steps.select(self._steps.leaf("where", "i1", source.present), part, value)
        return value

    def _loaded(self, node: Node, at: IndexMap) -> Parts:
        number = self.loads.setdefault((node, at), len(self.loads))
        parts = range(1 + node.type.is_complex)
        return tuple(self._steps.leaf("load", node.type.real_element, (number, part)) for part in parts)
