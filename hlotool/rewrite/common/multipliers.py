"""Multipliers that are constant along the axes of an FFT, and so can be applied on either side of it."""

from dataclasses import dataclass

from hlotool.ir import Builder, Kind, New, Node, backward
from hlotool.layout import Digit, digits
from hlotool.layout.view import inverse_permutation
from hlotool.rewrite.common.chains import digit_after, digits_before
from hlotool.rewrite.common.scaling import Product

_UNKNOWN: list[Digit | None] = [None]


@dataclass(frozen=True)
class Multiplier:
    """A product that comes after an FFT and these views."""

    product: Product
    views: tuple[Node, ...]

    def may_precede(self, fft: Node) -> bool:
        if fft.kind is not Kind.FFT or fft.type != fft.operands[0].type or not all(v.is_view for v in self.views):
            return False
        places = (digit_after(self.views, digits.whole_axis(fft.shape, axis)) for axis in fft.axes)
        return all(is_constant_along(self.product.factor, digit) for digit in places)

    def apply(self, build: Builder, x: Node, new: New) -> Node:
        """To the FFT's operand."""
        factor = new(self.product.factor)
        for view in reversed(self.views):
            if view.kind is Kind.RESHAPE:
                factor = build.reshape(factor, view.operands[0].shape)
            else:
                factor = build.transpose(factor, inverse_permutation(view.axes))
        return build.product(self.product.op, x, factor)


def is_constant_along(generated: Node, digit: Digit | None) -> bool:
    pending, seen = [(generated, digit)], set()
    while pending:
        node, digit = cut = pending.pop()
        if digit is None:
            return False
        if cut in seen:
            continue
        seen.add(cut)
        if node.is_view:
            pending += [(node.operands[0], part) for part in digits_before([node], [digit]) or _UNKNOWN]
        elif node.kind in (Kind.POINTWISE, Kind.BROADCAST):
            cuts = zip(node.operands, backward(node, digit) or (), strict=True)
            pending += [(operand, part) for operand, part in cuts if part]
        else:
            return False
    return True
