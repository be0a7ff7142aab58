"""Places a kernel's work buffers in shared memory. Each stage that writes one gives it a new layout."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count

from hlotool.kernels.description import ELEMENT_BYTES, Kernel
from hlotool.kernels.gpu.banks import Layout, layout_between
from hlotool.kernels.gpu.schedule import Schedule, Stage, is_packed
from hlotool.kernels.ops import Dft, Reduce
from hlotool.kernels.sweeps import most_live


@dataclass(frozen=True)
class Placement:
    """Of one stage's buffers, by their ops. Each has a slot of shared memory, and a layout in it."""

    sources: dict[int, tuple[int, Layout]]
    fills: dict[int, tuple[int, Layout]]

    def is_in_place(self, op: int) -> bool:
        return any(slot == self.fills[op][0] for slot, _ in self.sources.values())


@lru_cache(16)
def placed(kernel: Kernel, schedule: Schedule) -> tuple[list[Placement], int]:
    """With the bytes of a slot. A stage may write one buffer over one that it is the last to read."""
    stages, live, found = schedule.stages, dict[int, tuple[int, Layout]](), list[Placement]()
    point_bytes = 2 * ELEMENT_BYTES[kernel.precision]
    for number, stage in enumerate(stages):
        later, sources, fills = stages[number + 1 :], {op: live[op] for op in stage.sources}, {}
        taken = {slot for slot, _ in live.values()}
        spent = [op for op in sources if op in stage.fills or not any(op in each.sources for each in later)]
        reusable = [live.pop(op)[0] for op in spent][-1:]
        for op in reversed(stage.fills):
            slot = reusable.pop() if reusable else next(slot for slot in count() if slot not in taken)
            taken.add(slot)
            reader = next(each for each in later if op in each.sources)
            pairs = writes_pairs(kernel, stage, op), _reads_pairs(kernel, reader, op)
            # A pass of a reduction writes one number for each item.
            writer = replace(stage, radix=1) if op == stage.op and isinstance(kernel.ops[op], Reduce) else stage
            most_bytes = schedule.shared_bytes // most_live(kernel)
            fills[op] = slot, layout_between(writer, reader, pairs, schedule.tile, point_bytes, most_bytes)
        found.append(Placement(sources, fills))
        live |= fills
    return found, point_bytes * max((layout.size for each in found for _, layout in each.fills.values()), default=0)


def shared_bytes_of(kernel: Kernel, schedule: Schedule) -> int:
    placements, slot_bytes = placed(kernel, schedule)
    return slot_bytes * max((slot + 1 for each in placements for slot, _ in each.fills.values()), default=0)


def writes_pairs(kernel: Kernel, stage: Stage, op: int) -> bool:
    """Whether neighbouring real numbers become the parts of one complex number."""
    return stage.op != op and isinstance(dft := kernel.ops[op], Dft) and dft.type == "RFFT" and is_packed(dft)


def _reads_pairs(kernel: Kernel, stage: Stage, op: int) -> bool:
    return stage.op != op and isinstance(dft := kernel.ops[op], Dft) and dft.type == "IRFFT"
