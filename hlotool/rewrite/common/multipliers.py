"""Multipliers that are constant along the axes of an FFT, and so can be applied on either side of it."""

from dataclasses import dataclass

from hlotool.ir import Builder, Kind, New, Node
from hlotool.layout import Digit, digits
from hlotool.layout.view import inverse_permutation
from hlotool.rewrite.common.chains import digit_after, digits_before
from hlotool.rewrite.common.ops import operand_cuts
from hlotool.rewrite.common.scaling import Product


@dataclass(frozen=True)
class Multiplier:
    """A product that comes after an FFT and these views."""

    product: Product
    views: tuple[Node, ...]

    def may_precede(self, fft: Node) -> bool:
        if fft.kind is not Kind.FFT or fft.type != fft.operands[0].type or not all(v.is_view for v in self.views):
            return False
        places = (digit_after(self.views, digits.whole_axis(fft.shape, axis)) for axis in fft.axes)
        return all(digit and is_constant_along(self.product.factor, digit) for digit in places)

    def apply(self, build: Builder, x: Node, new: New) -> Node:
        """To the FFT's operand."""
        factor = new(self.product.factor)
        for view in reversed(self.views):
            if view.kind is Kind.RESHAPE:
                factor = build.reshape(factor, view.operands[0].shape)
            else:
                factor = build.transpose(factor, inverse_permutation(view.axes))
        return build.product(self.product.op, x, factor)


def is_constant_along(generated: Node, digit: Digit) -> bool:
    """Whether every path back through views and pointwise ops ends in a broadcast that adds this digit."""
    pending, seen = [(generated, digit)], set()
    while pending:
        node, digit = cut = pending.pop()
        if cut in seen:
            continue
        seen.add(cut)
        if node.kind in (Kind.POINTWISE, Kind.BROADCAST):
            pending += operand_cuts(node, digit)
        elif node.is_view and (parts := digits_before([node], [digit])):
            pending += [(node.operands[0], part) for part in parts]
        else:
            return False
    return True
