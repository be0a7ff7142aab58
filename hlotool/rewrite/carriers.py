"""Whether a kernel runs anyway beside an FFT, into which XLA would fuse more work."""

from collections.abc import Container

from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node


class Carriers:
    def __init__(self, graph: Graph, kinds: Container[Kind]) -> None:
        self.spans, self.users = Spans(graph), graph.users()
        self._kinds = kinds

    def before(self, value: Node, fft: Node) -> bool:
        """Whether such a kernel writes the value, for one reader."""
        if len(self.users[value]) != 1 or not self.spans.together(value, fft):
            return False
        return value.kind in self._kinds or (value.kind is Kind.RESHAPE and self.before(value.operands[0], fft))

    def after(self, value: Node, fft: Node) -> bool:
        """Whether only such kernels read the value."""
        return all(
            user is not None
            and self.spans.together(user, fft)
            and (user.kind in self._kinds or (user.kind is Kind.RESHAPE and self.after(user, fft)))
            for user in self.users[value]
        )
