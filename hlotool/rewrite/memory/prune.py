"""Leaves out of an FFT or an exchange the rows that are all zero, and those that nothing reads."""

from hlotool.ir import ANCHORS, Builder, Graph, Kind, New, Node, Transform, backward, rebuild, resized
from hlotool.layout import Digit, digits
from hlotool.rewrite.common import Context, is_1d_fft, noun, of_kind, rewrite
from hlotool.rewrite.fft.hermitian import completed, real_part, symmetries
from hlotool.rewrite.memory import masks
from hlotool.rewrite.memory.narrowing import narrowed, resolve_slices

MOST_KEPT = 0.75  # above this share, cutting and joining costs what it saves
_MOST_RANGES = 2  # the low and the high frequencies
_LAYS_OUT = (Kind.SLICE, Kind.PAD, Kind.CONCATENATE, Kind.WRITE_WINDOW)

Ranges = list[tuple[int, int]]


@rewrite("prune", needs=ANCHORS)
def prune(graph: Graph, context: Context) -> Graph:
    """Skips rows of an FFT or exchange that are all zero or never read."""
    nonzero = masks.nonzero(graph)
    if not (nonzero or of_kind(graph, *_LAYS_OUT)):
        return graph
    read, symmetry = masks.read(graph, nonzero), symmetries(graph)

    def shrink(build: Builder, node: Node, new: New) -> Node | None:
        x, wanted = new(node.operands[0]), read.get(node, {})
        choices = [(mask, digit, "are read") for digit, mask in wanted.items()]
        choices += [(mask, digit, "are not zero") for digit, mask in nonzero.get(node, {}).items()]
        for mask, digit, why in sorted(choices, key=lambda choice: choice[0].count / choice[1].size):
            if 0 < mask.count <= MOST_KEPT * digit.size and mask.pieces <= _MOST_RANGES and backward(node, digit):
                context.fire(f"{mask.count} of {digit.size} rows of this {noun(node)} {why}", node)
                return _on_ranges(build, node, x, digit, mask.ranges)
        is_partly_read = any(digit.axis in node.axes and mask.count < digit.size for digit, mask in wanted.items())
        has_real_operand = symmetry.get(node.operands[0]) == frozenset()
        if is_partly_read and has_real_operand and is_1d_fft(node, "FFT") and node.shape[-1] > 2:
            context.fire("a real FFT, where part of a real array's spectrum is read", node)
            half = build.fft(real_part(build, x), Transform("RFFT", node.transform.lengths, node.transform.origin))
            return completed(build, half, node.shape[-1])
        return None

    pruned = rebuild(graph, shrink, of_kind(graph, *ANCHORS))
    return graph if pruned is graph else resolve_slices(pruned)


def _on_ranges(build: Builder, op: Node, x: Node, digit: Digit, ranges: Ranges) -> Node:
    kept = sum(limit - start for start, limit in ranges)
    split, axis = digits.isolated(x.shape, digit)
    parts = [build.slice(build.reshape(x, split), {axis: (start, limit, 1)}) for start, limit in ranges]
    taken = build.reshape(build.concatenate(parts, axis), digits.resized(x.shape, digit, kept))
    result = build.add(resized(op, (taken,), digit, kept))

    split, axis = digits.isolated(op.shape, digit)
    zero, placed, used = build.scalar(0, op.type.element), [], 0
    for index, (start, limit) in enumerate(ranges):
        part = narrowed(build, result, digit._replace(size=kept), used, used + limit - start)
        following = ranges[index + 1][0] if index + 1 < len(ranges) else digit.size
        part = build.reshape(part, (*split[:axis], limit - start, *split[axis + 1 :]))
        placed.append(build.pad(part, zero, {axis: (0 if index else start, following - limit, 0)}))
        used += limit - start
    return build.reshape(build.concatenate(placed, axis), op.shape)
