"""Where a stretch of a reshaped array lies in the array that it was made from."""

from collections.abc import Iterator
from math import prod

from hlotool.layout.view import Shape


def groups(before: Shape, after: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The axes of a reshape's operand and result that hold the same digits. Those of size 1 belong to none."""
    pending = [[axis for axis, size in enumerate(shape) if size > 1] for shape in (before, after)]
    while pending[0]:
        group, sizes = (list[int](), list[int]()), [1, 1]
        while not group[0] or sizes[0] != sizes[1]:
            side = int(sizes[1] < sizes[0])
            group[side].append(pending[side].pop(0))
            sizes[side] *= (before, after)[side][group[side][-1]]
        yield group


def boxes(flat: range, shape: list[int]) -> Iterator[list[range]]:
    """The boxes that make up a stretch of a flattened array, in order."""
    if len(shape) == 1:
        yield [flat]
        return
    row, start = prod(shape[1:]), flat.start
    while start < flat.stop:
        index, offset = divmod(start, row)
        if rows := 0 if offset else (flat.stop - start) // row:
            yield [range(index, index + rows), *map(range, shape[1:])]
            start += rows * row
        else:
            inside = range(offset, min(row, offset + flat.stop - start))
            yield from ([range(index, index + 1), *box] for box in boxes(inside, shape[1:]))
            start += len(inside)
