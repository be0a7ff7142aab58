"""Computes an inverse FFT as a forward one, which spares the GPU its separate scaling pass.

ifft(x)[k] = fft(x)[-k] / n, and equally ifft(x) = fft(x[-k] / n). The reversal and the scale go to
whichever side has a copy or a pointwise kernel to fuse into.
"""

from math import prod

from hlotool.ir import Builder, Fusion, Graph, Kind, New, Node, Transform, rebuild
from hlotool.layout import View, digits, view as views
from hlotool.rewrite.common import Context, of_kind, rewrite, seen_through
from hlotool.rewrite.common.fusion import NeighbourKernels
from hlotool.settings import LEAVE


@rewrite("unscaled inverse FFT", ["before", "after"], needs=[Kind.FFT], suits="scales_inverse_fft")
def unscale_inverse_ffts(graph: Graph, context: Context) -> Graph:
    """Fuses an inverse FFT's separate scaling pass into a neighbouring kernel."""
    kernels = NeighbourKernels(graph, Fusion.ELEMENTWISE)

    def unscale(build: Builder, node: Node, new: New) -> Node | None:
        fuses = {"before": kernels.before(node.operands[0], node), "after": kernels.after(node, node)}
        sides = [side for side, has_kernel in fuses.items() if has_kernel]
        if not sides:
            context.decline("no kernel beside it could take over its scaling", node)
            return None
        what = f"inverse FFT of lengths {list(node.transform.lengths)}"
        if (side := context.choose(what, node, sides, sides[-1])) == LEAVE:
            return None
        context.fire(f"it runs as a forward FFT, and the kernel {side} it reverses and scales the data", node)
        forward, x = Transform("FFT", node.transform.lengths), new(node.operands[0])
        if side == "after":
            return _reversed_and_scaled(build, build.fft(x, forward), views.dense(node.shape), node.axes)
        return build.fft(_reversed_and_scaled(build, *seen_through(x), node.axes), forward)

    return rebuild(graph, unscale, (fft for fft in of_kind(graph, Kind.FFT) if fft.transform.type == "IFFT"))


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
