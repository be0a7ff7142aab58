"""Cuts a kernel into *sweeps*: loops along the row, each of which feeds some transforms, reductions and stores.

Only the results of transforms and reductions are held in work buffers. Each sweep computes the rest anew.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np

from hlotool.kernels.description import Kernel
from hlotool.kernels.ops import Constant, Dft, Load, Map, Reduce, Sink, Store, Take
from hlotool.kernels.scalars import SCALARS


@dataclass(frozen=True)
class Sweep:
    """It lists ops by their numbers."""

    length: int
    ops: tuple[int, ...]
    sinks: tuple[int, ...]
    fills: tuple[int, ...]  # the sinks that get a buffer
    sources: tuple[int, ...]  # the buffers that it reads
    spent: tuple[int, ...]  # those of them that no later sweep reads
    loads: tuple[int, ...]  # accesses
    weight: float  # of its arithmetic for one element


@lru_cache(256)
def sweeps_of(kernel: Kernel) -> tuple[Sweep, ...]:
    """In the order in which they run. Sinks share one if they are ready together, and need some of the same ops."""
    levels: list[int] = []
    for op in kernel.ops:
        levels.append(max((levels[x] for x in op.operands), default=0) + isinstance(op, Take))
    sinks = sorted((levels[n], _length(kernel, op), n) for n, op in enumerate(kernel.ops) if isinstance(op, Sink))
    groups = [
        (length, *group)
        for (_, length), alike in groupby(sinks, lambda sink: sink[:2])
        for group in _sharing(kernel, [number for *_, number in alike])
    ]
    sources = [{kernel.ops[n].operands[0] for n in needed if isinstance(kernel.ops[n], Take)} for *_, needed in groups]
    return tuple(
        Sweep(
            length,
            tuple(sorted(needed)),
            tuple(sorted(own)),
            tuple(n for n in sorted(own) if not isinstance(kernel.ops[n], Store)),
            tuple(sorted(sources[place])),
            tuple(sorted(sources[place].difference(*sources[place + 1 :]))),
            tuple(sorted({op.access for n in needed if isinstance(op := kernel.ops[n], Load)})),
            sum(SCALARS[op.function].weight if isinstance(op := kernel.ops[n], Map) else 1 for n in needed),
        )
        for place, (length, own, needed) in enumerate(groups)
    )


def _length(kernel: Kernel, sink: Sink) -> int:
    if isinstance(sink, Store):
        return kernel.accesses[sink.access].row.length
    return sink.length if isinstance(sink, Reduce) else sink.input_length


def _sharing(kernel: Kernel, sinks: list[int]) -> list[tuple[set[int], set[int]]]:
    """Groups of sinks, each with the ops that it needs."""
    groups: list[tuple[set[int], set[int]]] = []
    for sink in sinks:
        own, needed = {sink}, _needed(kernel, sink)
        for group in [group for group in groups if not all(_is_uniform(kernel, n) for n in group[1] & needed)]:
            groups.remove(group)
            own, needed = own | group[0], needed | group[1]
        groups.append((own, needed))
    return groups


def _needed(kernel: Kernel, sink: int) -> set[int]:
    needed, pending = set[int](), list(kernel.ops[sink].operands)
    while pending:
        if (number := pending.pop()) not in needed:
            needed.add(number)
            pending += () if isinstance(kernel.ops[number], Take) else kernel.ops[number].operands
    return needed


def _is_uniform(kernel: Kernel, number: int) -> bool:
    op = kernel.ops[number]
    return isinstance(op, Constant) or (isinstance(op, Load) and kernel.accesses[op.access].distinct == 1)


def most_live(kernel: Kernel) -> int:
    """How many buffers it needs at once, if a sweep may fill one that it spends."""
    live = most = 0
    for sweep in sweeps_of(kernel):
        most = max(most, live + len(sweep.fills) - bool(sweep.spent and sweep.fills))
        live += len(sweep.fills) - len(sweep.spent)
    return most


def longest_buffer(kernel: Kernel) -> int:
    """In complex numbers. A real transform of even length runs as a complex one of half that length."""
    held = (op for op in kernel.ops if isinstance(op, Dft | Reduce))
    return max(
        (x.length // 2 if isinstance(x, Dft) and "R" in x.type and x.length % 2 == 0 else x.length for x in held),
        default=0,
    )


def may_overwrite(kernel: Kernel, result: int, operand: int) -> bool:
    """Whether each row of the result would replace only that row's own part of the operand, once it has been read."""
    loads, stores = ([x for x in kernel.accesses if x.array == array] for array in (operand, result))
    is_plain = all(x in kernel.moving and not x.shifts and x.strides == stores[0].strides for x in (*loads, *stores))
    is_whole = kernel.binding.buffers[operand] == kernel.binding.buffers[result] == 1
    if not (is_plain and is_whole and kernel.arrays[operand] == kernel.arrays[result]):
        return False
    if any(store.function and kernel.accesses[store.access].array == result for store in kernel.stores):
        return False
    own, written = np.concatenate([store.offsets for store in stores]), np.zeros(0, int)
    for sweep in sweeps_of(kernel):
        sinks = (kernel.ops[number] for number in sweep.sinks)
        writing = [x for op in sinks if isinstance(op, Store) and (x := kernel.accesses[op.access]).array == result]
        for load in (x for number in sweep.loads if (x := kernel.accesses[number]).array == operand):
            # A sweep stores one index before it loads the next.
            earlier = np.concatenate([written, *(store.offsets for store in writing if store.row != load.row)])
            if not np.isin(load.offsets, own).all() or np.isin(load.offsets, earlier).any():
                return False
        written = np.concatenate([written, *(store.offsets for store in writing)])
    return True
