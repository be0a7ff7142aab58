"""Pads a tile in shared memory, against bank conflicts in the stages that write it and read it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hlotool.kernels.gpu.schedule import PADDING, Stage, Tile

_BANK_BYTES = 128  # of all 32 banks
_NO_BURDEN_BYTES = 24 << 10
_SAMPLES = 24


@dataclass(frozen=True)
class Layout:
    """It counts complex numbers."""

    pitches: tuple[int, ...]  # for each batch axis
    period: int  # a gap follows each stretch of this many in a row
    gap: int
    size: int

    def start(self, digits: Sequence[Any]) -> Any:
        return sum((digit * pitch for digit, pitch in zip(digits, self.pitches, strict=True)), digits[0] * 0)

    def offsets(self, indices: np.ndarray) -> np.ndarray:
        return indices + indices // self.period * self.gap


def layout_between(
    writer: Stage, reader: Stage, in_pairs: tuple[bool, bool], tile: Tile, point_bytes: int, most_bytes: int
) -> Layout:
    """`in_pairs` says of each whether neighbouring real numbers are the parts of one complex number."""
    slots = _BANK_BYTES // point_bytes  # as many threads are served at once
    written = [writer.outputs(leg) // (1 + in_pairs[0]) for leg in range(writer.radix)]
    length = int(np.max(written)) + 1
    read = [reader.inputs(leg) // (1 + in_pairs[1]) % length for leg in range(reader.radix)]
    samples = [_sample(writer, written, tile, slots), _sample(reader, read, tile, slots)]

    def cycles(layout: Layout) -> int:
        return sum(_cycles(layout.start(digits) + layout.offsets(indices), slots) for digits, indices in samples)

    layouts = sorted(_layouts(writer, reader, tile, length, slots), key=lambda layout: layout.size)
    most_bytes = min(most_bytes, max(round(PADDING * layouts[0].size * point_bytes), _NO_BURDEN_BYTES))
    return min([layouts[0], *(x for x in layouts if x.size * point_bytes <= most_bytes)], key=cycles)


def _layouts(writer: Stage, reader: Stage, tile: Tile, length: int, slots: int) -> Iterator[Layout]:
    wide = [stage.axis for stage in (writer, reader) if stage.across > 1]
    order = list(dict.fromkeys([*wide, *reversed(range(len(tile)))]))
    group = writer.done * writer.radix
    # With the second gap, the writer's groups take up the banks one after another.
    for period, gap in dict.fromkeys([(length, 0), (group, (writer.done - group) % slots), (slots, 1)]):
        row = length + (length - 1) // period * gap
        for spare in range(slots if prod(tile) > 1 else 1):
            pitches, size = {}, row + spare
            for axis in order:
                pitches[axis], size = size, size * tile[axis]
            yield Layout(tuple(pitches[axis] for axis in sorted(pitches)), period, gap, size)


def _sample(stage: Stage, indices: list[np.ndarray], tile: Tile, slots: int) -> tuple[list[np.ndarray], np.ndarray]:
    items, numbers = prod(tile) * stage.count, np.arange(_SAMPLES)[:, None]
    starts = (numbers * items // _SAMPLES // slots + numbers) * slots % (-(-items // slots) * slots)
    digits, position = stage.place_of((starts + np.arange(slots)).clip(max=items - 1), tile)
    return digits, np.array(indices)[numbers % stage.radix, position]


def _cycles(places: np.ndarray, slots: int) -> int:
    """Threads that want the same place share one read."""
    places = np.sort(places)
    is_new = np.diff(places, prepend=-1) != 0
    return int(((places[..., None] % slots == np.arange(slots)) & is_new[..., None]).sum(1).max(1).sum())
