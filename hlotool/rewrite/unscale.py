"""Computes an inverse FFT as a forward one, which spares the GPU its separate scaling pass.

ifft(x)[k] = fft(x)[-k] / n, and equally ifft(x) = fft(x[-k] / n). The reversal and the scale go to
whichever side has a copy or a pointwise kernel to carry them.
"""

from collections.abc import Callable
from math import prod

from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.graph import Graph, Kind, Node, Transform, in_every_block
from hlotool.layout import digits
from hlotool.layout import view as views
from hlotool.layout.view import View
from hlotool.rewrite.carriers import Carriers
from hlotool.rewrite.log import LEAVE, Log
from hlotool.rewrite.views import seen_through

NAME = "unscaled inverse FFT"
_CARRIERS = (Kind.TRANSPOSE, Kind.POINTWISE)


def unscale_inverse_ffts(graph: Graph, log: Log, by_default: bool = True) -> Graph:
    return in_every_block(graph, lambda block: _unscale_block(block, log, by_default))


def _unscale_block(graph: Graph, log: Log, by_default: bool) -> Graph:
    if not any(node.kind is Kind.FFT for node in graph.nodes):
        return graph
    carriers = Carriers(graph, _CARRIERS)

    def unscale(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
        if node.kind is not Kind.FFT or node.detail.type != "IFFT":
            return None
        carried = {"before": carriers.before(node.operands[0], node), "after": carriers.after(node, node)}
        sides = [side for side, is_carried in carried.items() if is_carried]
        if not sides:
            log.decline(NAME, "no neighbouring kernel can carry the reversal", node)
            return None
        what = f"inverse FFT of lengths {list(node.detail.lengths)}"
        if (side := log.choose(NAME, what, node, sides, sides[-1] if by_default else LEAVE)) == LEAVE:
            return None
        log.fire(NAME, f"reversal and scale ride on the kernel {side} it", node)
        forward, x = Transform("FFT", node.detail.lengths), new(node.operands[0])
        if side == "after":
            return _reversed_and_scaled(build, build.fft(x, forward), views.dense(node.shape), node.axes)
        return build.fft(_reversed_and_scaled(build, *seen_through(x), node.axes), forward)

    return rebuild(graph, unscale)


def _reversed_and_scaled(build: Builder, buffer: Node, view: View, axes: tuple[int, ...]) -> Node:
    """Works on the buffer as it is stored: the GPU fuses a concatenation into a later transpose, not an earlier."""
    order = digits.order_of(view)
    x = build.reshape(buffer, digits.stored_shape(order))
    for axis in axes:
        parts = [position for position, digit in enumerate(order) if digit.axis == axis]
        x = _negate_index(build, x, sorted(parts, key=lambda position: -order[position].stride))
    factor = 1 / prod(view.shape[axis] for axis in axes)
    # A complex product: scaling the two parts apart lets XLA split the reversal into a kernel for each.
    return build.view(build.pointwise("multiply", x, build.full(factor, x.type)), view)


def _negate_index(build: Builder, x: Node, axes: list[int]) -> Node:
    """x[-k], where the index k is spread over `axes`, major first."""
    if not axes:
        return x
    *major, minor = axes
    at_zero = _negate_index(build, build.slice(x, {minor: (0, 1, 1)}), major)
    return build.concatenate([at_zero, build.reverse(build.slice(x, {minor: (1, x.shape[minor], 1)}), axes)], minor)
