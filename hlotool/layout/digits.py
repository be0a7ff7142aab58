"""Digits: parts of an axis that can be followed through a program, and storage orders made of them."""

from collections.abc import Sequence
from typing import NamedTuple

from hlotool.layout import view as views
from hlotool.layout.view import Factor, Shape, View


class Digit(NamedTuple):
    """The coordinate `index[axis] // stride % size`."""

    axis: int
    stride: int
    size: int

    def on(self, axis: int) -> "Digit":
        return Digit(axis, self.stride, self.size)


Order = tuple[Digit, ...]
"""How an array is stored: all of its digits, major first."""


def whole_axis(shape: Shape, axis: int) -> Digit:
    return Digit(axis, 1, shape[axis])


def flat_stride(shape: Shape, digit: Digit) -> int:
    return views.strides_of(shape)[digit.axis] * digit.stride


def through_reshape(digit: Digit, before: Shape, after: Shape) -> Digit | None:
    """None when the digit does not lie inside one axis of `after`."""
    flat = flat_stride(before, digit)
    for axis, stride in enumerate(views.strides_of(after)):
        if flat % stride == 0 and (stride * after[axis]) % (flat * digit.size) == 0:
            return Digit(axis, flat // stride, digit.size)
    return None


def split_by_reshape(digit: Digit, before: Shape, after: Shape) -> list[Digit] | None:
    """The digits of `after` that make up this one. None when an axis ends inside it without dividing it."""
    low = flat_stride(before, digit)
    parts = []
    for axis, stride in enumerate(views.strides_of(after)):
        start, end = max(low, stride), min(low * digit.size, stride * after[axis])
        if start < end:
            if start % low or start % stride or end % start or (stride * after[axis]) % end or (low * digit.size) % end:
                return None
            parts.append(Digit(axis, start // stride, end // start))
    return parts


def resized(shape: Shape, digit: Digit, size: int) -> Shape:
    length = shape[digit.axis] // digit.size * size
    return (*shape[: digit.axis], length, *shape[digit.axis + 1 :])


def isolated(shape: Shape, digit: Digit) -> tuple[Shape, int]:
    """A reshape in which the digit is an axis of its own, and that axis."""
    above = shape[digit.axis] // (digit.size * digit.stride)
    leading = (*shape[: digit.axis], *([above] if above > 1 else []))
    trailing = (*([digit.stride] if digit.stride > 1 else []), *shape[digit.axis + 1 :])
    return (*leading, digit.size, *trailing), len(leading)


def order_of(view: View) -> Order:
    by_stride = {}
    for axis, factors in enumerate(view.axes):
        inner = 1
        for factor in reversed(factors):
            by_stride[factor.stride] = Digit(axis, inner, factor.size)
            inner *= factor.size
    return tuple(by_stride[stride] for stride in sorted(by_stride, reverse=True))


def view_of(rank: int, order: Order) -> View:
    """The logical array, seen over a buffer that stores it in `order`."""
    strides = views.strides_of(stored_shape(order))
    axes: list[list[Factor]] = [[] for _ in range(rank)]
    for position in _logical_sequence(order):
        axes[order[position].axis].append(Factor(order[position].size, strides[position]))
    return views.from_factors(axes)


def stored_shape(order: Sequence[Digit]) -> Shape:
    return tuple(digit.size for digit in order)


def reordered(view: View, order: Order) -> View | None:
    """The view to copy out so that the same array is stored in `order`. None if that takes two copies."""
    sequence = _logical_sequence(order)
    split = views.reshape(view, [order[position].size for position in sequence])
    return split and views.transpose(split, views.inverse_permutation(sequence))


def _logical_sequence(order: Order) -> list[int]:
    return sorted(range(len(order)), key=lambda position: (order[position].axis, -order[position].stride))
