"""Where in an array each point of a stencil's loop looks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hlotool.layout import Shape, view as views
from hlotool.layout.piecewise import Piece, Piecewise


class Unfit(Exception):
    """A region cannot become one kernel. Its text says why."""


@dataclass(frozen=True)
class Place:
    axes: tuple[int, ...]  # for each axis of the array: a fixed index, or else ~d for the loop's axis d
    along: tuple[Piecewise, ...]  # for each axis of the loop. If the array lacks it, only its gaps count

    @staticmethod
    def whole(shape: Shape, grid: Sequence[int], component: Sequence[int]) -> "Place":
        """`component` has an index for every axis. Those of the `grid` are ignored."""
        axes = tuple(~grid.index(axis) if axis in grid else index for axis, index in enumerate(component))
        return Place(axes, tuple(Piecewise.taking(range(shape[axis])) for axis in grid))

    def on(self, axes: Sequence[int]) -> "Place":
        """In another array. An axis of the loop that it lacks keeps only its gaps, so that like places are equal."""
        return Place(tuple(axes), tuple(x if ~d in axes else _gaps_of(x) for d, x in enumerate(self.along)))

    def selected(self, maps: Mapping[int, Piecewise], source: Shape) -> "Place | None":
        """In the source of a selection. None if all of it falls in gaps."""
        axes, along = list(self.axes), list(self.along)
        for axis, pieces in maps.items():
            if (index := axes[axis]) >= 0:
                if (start := pieces.part(index, index + 1).pieces[0].start) is None:
                    return None
                axes[axis] = start
                continue
            along[~index] = along[~index].then(pieces)
            if all(piece.start is None for piece in along[~index].pieces):
                return None
            axes[axis] = index if source[axis] > 1 else 0
        return Place(self.axes, tuple(along)).on(axes)

    def reshaped(self, shape: Shape, source: Shape) -> "Place":
        strides, others = views.strides_of(shape), views.strides_of(source)
        offset = sum(index * stride for index, stride in zip(self.axes, strides, strict=True) if index >= 0)
        axes = [offset // stride % size for stride, size in zip(others, source, strict=True)]
        for index, size, stride in zip(self.axes, shape, strides, strict=True):
            if index < 0 and size > 1:
                if (size, stride) not in (pairs := list(zip(source, others, strict=True))):
                    raise Unfit("a reshape mixes the axes of its grid")
                axes[pairs.index((size, stride))] = index
        return self.on(axes)

    def offsets(self, shape: Shape, keeps_gaps: bool = False) -> tuple[Piecewise, ...]:
        """For each axis of the loop, its term of the offset in a dense array."""
        pairs = list(zip(self.axes, views.strides_of(shape), strict=True))
        first, terms = sum(index * stride for index, stride in pairs if index >= 0), []
        for axis, pieces in enumerate(self.along):
            if (stride := dict(pairs).get(~axis, 0)) or keeps_gaps:
                scaled = (
                    x if x.start is None else Piece(x.length, first + x.start * stride, x.step * stride)
                    for x in pieces.pieces
                )
                terms.append(Piecewise(tuple(scaled)))
            else:
                terms.append(Piecewise((Piece(pieces.length, first, 0),)))
            first = 0
        return tuple(terms)

    def narrower_than(self, outer: "Place") -> dict[int, Piecewise]:
        """The axes along which it has further gaps."""
        gaps = (
            (axis, _gaps_of(own), _gaps_of(other))
            for axis, (own, other) in enumerate(zip(self.along, outer.along, strict=True))
        )
        return {axis: own for axis, own, other in gaps if own != other}

    def on_grid(self, grid: Sequence[int]) -> tuple[Piecewise, ...] | None:
        """For each axis of the loop, the index along that axis of an array's grid. None if they run otherwise."""
        if len(grid) != len(self.along) or any(
            x < 0 and (~x >= len(grid) or grid[~x] != axis) for axis, x in enumerate(self.axes)
        ):
            return None
        return tuple(
            pieces
            if self.axes[axis] < 0
            else Piecewise(tuple(x if x.start is None else Piece(x.length, self.axes[axis], 0) for x in pieces.pieces))
            for axis, pieces in zip(grid, self.along, strict=True)
        )


def _gaps_of(pieces: Piecewise) -> Piecewise:
    """The identity, with those gaps."""
    return Piecewise.of(Piece(x.length, None if x.start is None else at) for at, x in pieces.placed())
