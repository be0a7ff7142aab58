"""Makes the first and the middle frequency real before each 1-D inverse real FFT that a rewrite made.

NumPy and XLA's CPU ignore their imaginary parts, and rewrites count on that: a spectral derivative puts large values
there. cuFFT does not define its result for such input.
"""

from hlotool.ir import Builder, Graph, Kind, New, Node, in_every_block, rebuild
from hlotool.rewrite.common import Context, helper, is_1d_fft


@helper("make edge bins real", needs=[Kind.FFT], suits="reads_edge_bins", whole=True)
def make_edges_real(graph: Graph, context: Context) -> Graph:
    """Gives each new inverse real FFT only input that cuFFT defines."""
    # The user's own transforms keep the input that they have under `jax.jit`.
    written = {node.transform.origin for node in context.written.walk() if is_1d_fft(node, "IRFFT")}

    def clean(build: Builder, node: Node, new: New) -> Node | None:
        if not is_1d_fft(node, "IRFFT") or node.transform.origin in written:
            return None
        spectrum = new(node.operands[0])
        bins, shape, real = spectrum.shape[-1], spectrum.shape, spectrum.type.real_element
        index = build.iota(bins, "i32")
        above = build.is_less(build.full(0, index.type), index)
        below = build.is_less(index, build.full((node.shape[-1] + 1) // 2, index.type))
        is_inner = build.broadcast(build.pointwise("and", above, below), shape, (len(shape) - 1,))
        imaginary = build.pointwise("imag", spectrum, element=real)
        kept = build.pointwise("select", is_inner, imaginary, build.full(0, imaginary.type))
        return build.copy(node, [build.pointwise("complex", build.real(spectrum), kept, element=spectrum.type.element)])

    return in_every_block(graph, lambda block: rebuild(block, clean))
