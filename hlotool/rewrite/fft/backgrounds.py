"""Whether two arrays may be added before an FFT, in place of after it.

A sum rounds to its larger term. A uniform background is large at every point but at only one frequency, so a small
field beside it survives a sum of spectra and not a sum of fields. A derivative then removes the background, and
leaves only the error. So a sum may move towards the spectrum, and away from it only if it is transformed back at once.
"""

from collections.abc import Sequence
from functools import cached_property

from hlotool.ir import Graph, Kind, Node, forward, walks
from hlotool.layout import digits
from hlotool.rewrite.common import as_scaled, of_kind, products
from hlotool.rewrite.common.chains import digit_after
from hlotool.rewrite.common.ops import is_additive, is_linear, is_op
from hlotool.rewrite.fft.hermitian import Symmetry, symmetries


class Backgrounds:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._users = graph, graph.users()

    def may_add_first(self, ffts: Sequence[Node], after: Sequence[Node], total: Node) -> bool:
        """`ffts` are alike, and each goes through the ops `after` into the sum `total`."""
        fft = ffts[0]
        if all(self._is_undone(fft, after, total, axis) for axis in fft.axes):
            return True
        if not fft.transform.is_inverse:
            return False
        # An inverse FFT can serve as a forward one. Real operands show that, and a filter after it suggests it.
        unknown = [each.operands[0] for each in ffts if each.operands[0] not in self._spectra]
        return not unknown or not (any(x in self._symmetries for x in unknown) or total in self._filtered)

    def _is_undone(self, fft: Node, after: Sequence[Node], total: Node, axis: int) -> bool:
        """Whether every reader of the sum transforms this axis back before it weighs the frequencies."""
        pending, seen = [(total, digit_after(after, digits.whole_axis(fft.shape, axis)))], set()
        while pending:
            node, digit = pending.pop()
            for user in self._users[node]:
                if user is None or digit is None:
                    return False
                if user.kind is Kind.FFT and digit.axis in user.axes:
                    if user.transform.is_inverse == fft.transform.is_inverse:
                        return False
                elif not _weighs_alike(user):
                    return False
                elif (step := (user, forward(user, user.operands.index(node), digit))) not in seen:
                    seen.add(step)
                    pending.append(step)
        return True

    @cached_property
    def _symmetries(self) -> dict[Node, Symmetry]:
        return symmetries(self._graph)

    @cached_property
    def _spectra(self) -> set[Node]:
        """Values that a forward FFT went into."""
        forward_ffts = (fft for fft in of_kind(self._graph, Kind.FFT) if not fft.transform.is_inverse)
        return walks.dependents(self._graph.nodes, forward_ffts)

    @cached_property
    def _filtered(self) -> set[Node]:
        """Values that go, through linear ops, into a product with an array."""
        found: set[Node] = set()
        for node in reversed(self._graph.nodes):
            is_filter = products(node) and not as_scaled(node)
            if is_filter or (node in found and (_weighs_alike(node) or is_additive(node))):
                found.update(node.operands)
        return found


def _weighs_alike(node: Node) -> bool:
    return is_linear(node) or as_scaled(node) is not None or is_op(node, "add", "subtract", "negate")
