"""The ops of a kernel, in SSA form. An op's value is a *row* of real numbers, and its number is its place in the list.

A complex number is two values. A `Dft` and a `Reduce` need their whole operand, and are read only through `Take`.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from hlotool.layout.piecewise import Piecewise


@dataclass(frozen=True)
class Load:
    access: int
    part: int  # 1 for the imaginary one
    operands: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class Index:
    """The offsets that an access would touch, as numbers."""

    access: int
    element: str
    operands: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class Constant:
    """It fits a row of any length."""

    element: str
    number: float
    operands: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class Where:
    """True except in the gaps."""

    row: Piecewise
    operands: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class Map:
    function: str  # in the table of `scalars.py`
    element: str
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Take:
    """Picks from a `Dft` or a `Reduce`. In the gaps its value is arbitrary."""

    row: Piecewise
    part: int
    operands: tuple[int]


@dataclass(frozen=True)
class Dft:
    """No direction is scaled. An IRFFT ignores the imaginary parts of its first and middle frequency."""

    type: str  # FFT, IFFT, RFFT or IRFFT
    length: int
    operands: tuple[int, ...]

    @property
    def input_length(self) -> int:
        return self.length // 2 + 1 if self.type == "IRFFT" else self.length

    @property
    def output_length(self) -> int:
        return self.length // 2 + 1 if self.type == "RFFT" else self.length


@dataclass(frozen=True)
class Reduce:
    """Gives a row of length 1."""

    function: str
    length: int
    operands: tuple[int]


@dataclass(frozen=True)
class Store:
    """With a `function`, it reduces over the batch axes along which its access has no stride, in their order."""

    access: int
    function: str
    operands: tuple[int, ...]


# In a stencil each value is a grid. It has these ops in place of `Where`, `Take`, `Dft` and `Reduce`.


@dataclass(frozen=True)
class Inside:
    """True except in the gaps along one axis."""

    axis: int
    row: Piecewise
    operands: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class Stage:
    """Holds a grid for the points near it. Deeper ones are computed first, and stores have the depth 0."""

    shape: tuple[int, ...]
    depth: int
    operands: tuple[int]


@dataclass(frozen=True)
class Shifted:
    """Picks from a `Stage`, by a map for each axis. In the gaps its value is arbitrary."""

    axes: tuple[Piecewise, ...]
    operands: tuple[int]


@dataclass(frozen=True)
class Taps:
    """The sum of the products of two accesses, over a box of further offsets."""

    signal: int
    weights: int
    box: tuple[tuple[int, int, int], ...]  # sizes, each with its stride in the signal and in the weights
    operands: ClassVar[tuple[int, ...]] = ()


Op = Load | Index | Constant | Where | Map | Take | Dft | Reduce | Store | Inside | Stage | Shifted | Taps
Sink = Dft | Reduce | Store
_Op = TypeVar("_Op", bound=Op)


def renumbered(op: _Op, places: dict[int, int]) -> _Op:
    return replace(op, operands=tuple(places[operand] for operand in op.operands)) if op.operands else op  # type: ignore[arg-type]
