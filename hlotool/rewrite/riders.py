"""Moves a shift or a scale that would be a kernel of its own to the other side of its FFT, where a kernel runs anyway.

A shift by half of a transformed axis becomes a change of sign at every other index.
"""

from collections.abc import Callable

from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.ir.types import ValueType
from hlotool.rewrite.carriers import Carriers
from hlotool.rewrite.log import Log
from hlotool.rewrite.scaling import as_scaled, main_operand
from hlotool.rewrite.views import collapse_views

NAME = "fold into copies"
_FUSED = (
    Kind.TRANSPOSE,
    Kind.POINTWISE,
    Kind.ROLL,
    Kind.PAD,
    Kind.CONCATENATE,
    Kind.SLICE,
    Kind.REVERSE,
    Kind.REDUCE,
)


def fold_into_copies(graph: Graph, log: Log) -> Graph:
    return collapse_views(in_every_block(graph, lambda block: _Sweep(block, log).run()))


class _Sweep:
    def __init__(self, graph: Graph, log: Log) -> None:
        self._graph, self._log = graph, log
        self._carriers = Carriers(graph, _FUSED)
        self._spans, self._users = self._carriers.spans, self._carriers.users

    def run(self) -> Graph:
        moves: dict[Node, tuple[Node, list[Node], bool]] = {}  # by the last op: the FFT, its riders, and their side
        taken: set[Node] = set()
        for fft in (node for node in self._graph.nodes if node.kind is Kind.FFT):
            before, after = self._riders_before(fft), self._riders_after(fft)
            source, end = main_operand(before[0] if before else fft), after[-1] if after else fft
            carried_before, carried_after = self._carriers.before(source, fft), self._carriers.after(end, fft)
            if before and not carried_before and (carried_after or after) and taken.isdisjoint(before):
                moves[fft] = fft, before, True
            elif after and not carried_after and carried_before:
                moves[end] = fft, after, False
                taken.update(after)

        def move(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
            if node not in moves:
                return None
            fft, riders, were_before = moves[node]
            x = build.copy(fft, [new(main_operand(riders[0]))]) if were_before else new(fft.operands[0])
            for rider in riders:
                x = _on_other_side(build, rider, fft, x, new)
            self._log.fire(NAME, f"shift or scale joins the kernel {'after' if were_before else 'before'} it", fft)
            return x if were_before else build.copy(fft, [x])

        return rebuild(self._graph, move)

    def _rides(self, node: Node, fft: Node, is_before: bool) -> bool:
        if not self._spans.together(node, fft):
            return False
        if scaled := as_scaled(node):
            _, scale = scaled
            # In fft(x / x.max()) the factor may be what stops an overflow.
            keeps_range = scale.is_moderate if is_before else not scale.is_extreme
            return keeps_range and (fft.type == fft.operands[0].type or scale.is_real)
        if node.kind is not Kind.ROLL:
            return False
        is_half = 2 * node.detail == node.shape[node.axes[0]] and fft.type == fft.operands[0].type
        return node.axes[0] not in fft.axes or is_half

    def _riders_before(self, fft: Node) -> list[Node]:
        riders, node = list[Node](), fft.operands[0]
        while len(self._users[node]) == 1 and self._rides(node, fft, is_before=True):
            riders.insert(0, node)
            node = main_operand(node)
        return riders

    def _riders_after(self, fft: Node) -> list[Node]:
        riders, node = [], fft
        while len(self._users[node]) == 1 and (user := self._users[node][0]):
            if not self._rides(user, fft, is_before=False) or main_operand(user) is not node:
                break
            riders.append(node := user)
        return riders


def _on_other_side(build: Builder, rider: Node, fft: Node, x: Node, new: Callable[[Node], Node]) -> Node:
    if scaled := as_scaled(rider):
        return scaled[1].apply(build, x, new)
    (axis,) = rider.axes
    if axis not in fft.axes:
        return build.roll(x, axis, rider.detail)
    index = build.iota(x.shape[axis], "i32")
    odd = build.pointwise("and", index, build.full(1, index.type))
    signs = ValueType(index.shape, x.type.real_element)
    is_even = build.is_less(odd, build.full(1, index.type))
    sign = build.pointwise("select", is_even, build.full(1, signs), build.full(-1, signs))
    return build.product("multiply", x, build.broadcast(sign, x.shape, (axis,)))
