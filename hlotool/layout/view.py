"""Views: what any chain of reshapes and transposes does to a dense buffer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

Shape = tuple[int, ...]


class Factor(NamedTuple):
    size: int
    stride: int


@dataclass(frozen=True)
class View:
    """The factors of each logical axis, major first.

    Factors are merged wherever they can be, so two views are equal exactly when they read the same elements.
    """

    axes: tuple[tuple[Factor, ...], ...]

    @property
    def shape(self) -> Shape:
        return tuple(prod(factor.size for factor in axis) for axis in self.axes)

    @property
    def is_dense(self) -> bool:
        """Whether reading the view needs no copy."""
        return len(_flattened(self)) <= 1


class Reshape(NamedTuple):
    before: Shape
    after: Shape


class Transpose(NamedTuple):
    permutation: tuple[int, ...]


Step = Reshape | Transpose


def strides_of(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def inverse_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def from_factors(axes: Iterable[Iterable[Factor]]) -> View:
    return View(tuple(_merged(axis) for axis in axes))


def dense(shape: Sequence[int]) -> View:
    return from_factors([Factor(*pair)] for pair in zip(shape, strides_of(shape), strict=True))


def transpose(view: View, permutation: Sequence[int]) -> View:
    return View(tuple(view.axes[axis] for axis in permutation))


def reshape(view: View, shape: Sequence[int]) -> View | None:
    """None when a new axis would end in the middle of a factor that it does not divide."""
    pending = list(reversed(_flattened(view)))
    axes = []
    for missing in shape:
        axis = []
        while missing > 1:
            size, stride = pending.pop()
            if missing % size == 0:
                axis.append(Factor(size, stride))
                missing //= size
            elif size % missing == 0:
                rest = size // missing
                axis.append(Factor(missing, stride * rest))
                pending.append(Factor(rest, stride))
                missing = 1
            else:
                return None
        axes.append(tuple(axis))
    return View(tuple(axes))


def apply(view: View, steps: Iterable[Step]) -> View | None:
    for step in steps:
        if isinstance(step, Transpose):
            view = transpose(view, step.permutation)
        elif (reshaped := reshape(view, step.after)) is not None:
            view = reshaped
        else:
            return None
    return view


def undo(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(
        Transpose(inverse_permutation(step.permutation))
        if isinstance(step, Transpose)
        else Reshape(step.after, step.before)
        for step in reversed(steps)
    )


def as_transpose(view: View) -> tuple[Shape, tuple[int, ...]]:
    """The shape to give the buffer, and the permutation after which one more reshape gives the view."""
    factors = _flattened(view)
    stored = sorted(factors, key=lambda factor: -factor.stride)
    return tuple(factor.size for factor in stored), tuple(stored.index(factor) for factor in factors)


def _flattened(view: View) -> tuple[Factor, ...]:
    return _merged(factor for axis in view.axes for factor in axis)


def _merged(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    merged: list[Factor] = []
    for size, stride in factors:
        if size == 1:
            continue
        if merged and merged[-1].stride == size * stride:
            size *= merged.pop().size
        merged.append(Factor(size, stride))
    return tuple(merged)
