"""What a stencil kernel computes. Its `batch` is the *domain*: a box that holds each of its grids, from the corner."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from hlotool.kernels.description import Access, Kernel
from hlotool.kernels.ops import Stage, Taps
from hlotool.layout import Shape
from hlotool.layout.piecewise import Piecewise


@dataclass(frozen=True)
class GridAccess(Access):
    """The offset of a point is the sum of what a map gives for each axis. The last one is the `row`."""

    outer: tuple[Piecewise, ...] = ()

    @property
    def axes(self) -> tuple[Piecewise, ...]:
        return (*self.outer, self.row)

    @property
    def shape(self) -> Shape:
        return tuple(axis.length for axis in self.axes)


@dataclass(frozen=True, eq=False)
class Stencil(Kernel):
    """It overwrites no array that it reads at neighbours, since other tiles may still need those."""

    accesses: tuple[GridAccess, ...]
    kind = "stencil"

    def __str__(self) -> str:
        depth = max((op.depth for op in self.ops if isinstance(op, Stage)), default=0)
        name = "convolution" if any(isinstance(op, Taps) for op in self.ops) else "stencil"
        return f"{name} on {list(self.batch)}" + f" in {depth + 1} stages" * (depth > 0)

    @property
    def computes(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return f"STENCIL_{len(self.batch)}_"

    @cached_property
    def points(self) -> int:
        return prod(self.batch)

    def touched_bytes(self, access: Access) -> int:
        assert isinstance(access, GridAccess)
        along = (sum(x.length if x.step else 1 for x in axis.pieces if x.start is not None) for axis in access.axes)
        return min(prod(along), self.array_of(access).size) * self.array_of(access).item_bytes
