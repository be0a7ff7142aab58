"""Moves a shift or a scale that would be a kernel of its own to the other side of its FFT, where a kernel runs anyway.

A shift by half of a transformed axis becomes a change of sign at every other index.
"""

from hlotool.ir import Builder, Fusion, Graph, Kind, New, Node, ValueType, rebuild
from hlotool.rewrite.common import Context, as_scaled, of_kind, rewrite
from hlotool.rewrite.common.chains import chain_after, chain_before, main_operand
from hlotool.rewrite.common.fusion import NeighbourKernels


@rewrite("fold into copies", needs=[Kind.FFT], adds_views=True)
def fold_into_copies(graph: Graph, context: Context) -> Graph:
    """Moves a shift or scale across an FFT, into a kernel that runs anyway."""
    kernels = NeighbourKernels(graph, Fusion.ELEMENTWISE, Fusion.SHIFTING, Fusion.REDUCTION)
    moves: dict[Node, tuple[Node, list[Node], bool]] = {}  # by the last op: the FFT, the ops to move, and their side
    taken: set[Node] = set()
    for fft in of_kind(graph, Kind.FFT):
        source, before, after = _movable_ops(fft, kernels)
        end = after[-1] if after else fft
        fuses_before, fuses_after = kernels.before(source, fft), kernels.after(end, fft)
        if before and not fuses_before and (fuses_after or after) and taken.isdisjoint(before):
            moves[fft] = fft, before, True
        elif after and not fuses_after and fuses_before:
            moves[end] = fft, after, False
            taken.update(after)

    def move(build: Builder, node: Node, new: New) -> Node:
        fft, ops, were_before = moves[node]
        x = build.copy(fft, [new(main_operand(ops[0]))]) if were_before else new(fft.operands[0])
        for op in ops:
            x = _on_other_side(build, op, fft, x, new)
        context.fire(f"a shift or scale is fused into the kernel {'after' if were_before else 'before'} this FFT", fft)
        return x if were_before else build.copy(fft, [x])

    return rebuild(graph, move, moves)


def _movable_ops(fft: Node, kernels: NeighbourKernels) -> tuple[Node, list[Node], list[Node]]:
    """The array that those before the FFT start from, those ops, and the ones after it."""

    def may_move(node: Node, is_before: bool) -> bool:
        if not kernels.spans.together(node, fft):
            return False
        if scaled := as_scaled(node):
            _, scale = scaled
            # In fft(x / x.max()) the factor may be what stops an overflow.
            keeps_range = scale.is_moderate if is_before else not scale.is_extreme
            return keeps_range and (fft.type == fft.operands[0].type or scale.is_real)
        if node.kind is not Kind.ROLL:
            return False
        is_half = 2 * node.index == node.shape[node.axes[0]] and fft.type == fft.operands[0].type
        return node.axes[0] not in fft.axes or is_half

    source, before = chain_before(fft.operands[0], lambda node: len(kernels.users[node]) == 1 and may_move(node, True))
    return source, before, chain_after(fft, kernels.users, lambda node: may_move(node, False))


def _on_other_side(build: Builder, op: Node, fft: Node, x: Node, new: New) -> Node:
    if scaled := as_scaled(op):
        return scaled[1].apply(build, x, new)
    (axis,) = op.axes
    if axis not in fft.axes:
        return build.roll(x, axis, op.index)
    index = build.iota(x.shape[axis], "i32")
    odd = build.pointwise("and", index, build.full(1, index.type))
    signs = ValueType(index.shape, x.type.real_element)
    is_even = build.is_less(odd, build.full(1, index.type))
    sign = build.pointwise("select", is_even, build.full(1, signs), build.full(-1, signs))
    return build.product("multiply", x, build.broadcast(sign, x.shape, (axis,)))
