"""Leaves out of an FFT or an exchange the rows that are all zero, and those that nothing reads."""

from hlotool.ir import ANCHORS, Builder, Graph, New, Node, Transform, backward, rebuild, resized
from hlotool.layout import Digit, digits
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common import Context, is_1d_fft, noun, of_kind, rewrite
from hlotool.rewrite.fft.hermitian import completed, real_part, symmetries
from hlotool.rewrite.indexing.compose import composed
from hlotool.rewrite.indexing.selection import KINDS, Selection
from hlotool.rewrite.memory import masks

MOST_KEPT = 0.75  # above this share, cutting and joining costs what it saves
_MOST_RANGES = 2  # the low and the high frequencies

Ranges = list[tuple[int, int]]


@rewrite("prune", needs=ANCHORS)
def prune(graph: Graph, context: Context) -> Graph:
    """Skips rows of an FFT or exchange that are all zero or never read."""
    nonzero = masks.nonzero(graph)
    if not (nonzero or of_kind(graph, *KINDS)):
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
    return graph if pruned is graph else composed(pruned)


def _on_ranges(build: Builder, op: Node, x: Node, digit: Digit, ranges: Ranges) -> Node:
    wraps = ranges[0][0] == 0 and ranges[-1][1] == digit.size  # then they are one range of a shifted array
    kept = Piecewise.taking(*(range(*bounds) for bounds in ranges[:: -1 if wraps else 1]))
    result = build.add(resized(op, (_mapped(build, x, digit, kept),), digit, kept.length))
    back = kept.inverse(digit.size)
    assert back is not None
    return _mapped(build, result, digit._replace(size=kept.length), back)


def _mapped(build: Builder, x: Node, digit: Digit, along: Piecewise) -> Node:
    split, axis = digits.isolated(x.shape, digit)
    selection = Selection.of(build.reshape(x, split), {axis: along}, build.scalar(0, x.type.element))
    return build.reshape(selection.written(build), digits.resized(x.shape, digit, along.length))
