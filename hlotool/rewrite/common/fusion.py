"""Whether a kernel runs anyway beside an FFT, into which XLA would fuse more work."""

from hlotool.ir import Graph, Kind, Node, Spans
from hlotool.ir.table import Fusion, entry_of


class NeighbourKernels:
    def __init__(self, graph: Graph, *fusions: Fusion) -> None:
        self.spans, self.users = Spans(graph), graph.users()
        self._fusions = fusions

    def before(self, value: Node, fft: Node) -> bool:
        """Whether such a kernel produces the value, for one consumer."""
        if len(self.users[value]) != 1 or not self.spans.together(value, fft):
            return False
        return self.before(value.operands[0], fft) if value.kind is Kind.RESHAPE else self._is_kernel(value)

    def after(self, value: Node, fft: Node) -> bool:
        """Whether only such kernels consume the value."""
        return all(
            user is not None
            and self.spans.together(user, fft)
            and (self.after(user, fft) if user.kind is Kind.RESHAPE else self._is_kernel(user))
            for user in self.users[value]
        )

    def _is_kernel(self, node: Node) -> bool:
        return entry_of(node).fusion in self._fusions
