"""A GPU's global, shared and local memory, which check every access and count what it would cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_WARP, _SECTOR_BYTES, _BANKS, _WORD_BYTES = 32, 32, 32, 4
_BUFFER_BITS = 44  # an address is a buffer's number, and then a place in it
_LARGE_SHARE = 16  # an array this many times smaller than the largest is taken to stay in the cache


class KernelFault(Exception):
    """What would give wrong numbers on a GPU, or stop it."""


@dataclass
class Counts:
    useful_bytes: int = 0  # that warps ask of large arrays, in each request
    sector_bytes: int = 0  # of the sectors that those requests touch
    least_cycles: int = 0  # of shared memory, if no two threads met in a bank
    cycles: int = 0

    @property
    def useful_share(self) -> float:
        return self.useful_bytes / self.sector_bytes

    @property
    def conflicts(self) -> float:
        """Cycles that bank conflicts add, as a share of those without."""
        return self.cycles / self.least_cycles - 1 if self.least_cycles else 0.0


class _Accesses:
    """Finds a word that one party writes and another touches, or a part of one if any access is shorter."""

    def __init__(self) -> None:
        self._logs: dict[bool, list[tuple[np.ndarray, np.ndarray, int]]] = {True: [], False: []}

    def add(self, places: np.ndarray, parties: np.ndarray, is_write: bool) -> None:
        self._logs[is_write].append((places[:, 0].copy(), parties, places.shape[1]))

    def settle(self, message: str) -> None:
        writes, reads, self._logs = self._logs[True], self._logs[False], {True: [], False: []}
        if not writes:
            return
        unit = min(_WORD_BYTES, *(size for *_, size in writes + reads))
        touched = [
            np.stack([(starts[:, None] // unit + np.arange(size // unit)).ravel(), parties.repeat(size // unit)])
            for starts, parties, size in writes + reads
        ]
        written, (words, parties) = np.concatenate(touched[: len(writes)], 1), np.concatenate(touched, 1)
        known, first = np.unique(written[0], return_index=True)
        match = np.searchsorted(known, words).clip(max=len(known) - 1)
        if ((known[match] == words) & (written[1, first[match]] != parties)).any():
            raise KernelFault(message)


class Memory:
    """Threads are numbered through the blocks that run together."""

    def __init__(
        self,
        arrays: Sequence[np.ndarray],
        results: int,
        tables: Sequence[bytes],
        threads: int,
        shared_bytes: int,
        local_bytes: int = 0,
    ) -> None:
        """The last arrays are the results. An operand that one overwrites must be the same object."""
        self._results = [id(array) for array in arrays[-results:]]
        self._arrays, self._threads, self._shared_bytes = arrays, threads, shared_bytes
        self._buffers = [*(x.reshape(-1).view(np.uint8) for x in arrays), *(np.frombuffer(x, np.uint8) for x in tables)]
        self._in_tile, self._in_block, self._in_grid = _Accesses(), _Accesses(), _Accesses()
        self._local_bytes, self.counts = local_bytes, Counts()

    def address(self, buffer: int) -> int:
        return (buffer + 1) << _BUFFER_BITS

    def start(self, blocks: np.ndarray) -> None:
        self.barrier()
        self._blocks, self._shared = blocks, np.zeros(len(blocks) * self._shared_bytes, np.uint8)
        self._is_written = np.zeros(len(self._shared), bool)
        self._local = np.zeros(len(blocks) * self._threads * self._local_bytes, np.uint8)
        self._is_local_written = np.zeros(len(self._local), bool)

    def barrier(self) -> None:
        self._in_tile.settle("a race: threads share a word of shared memory, with no barrier between")
        self._in_block.settle("a race: threads share a word of the result, with no barrier between")

    def finish(self) -> None:
        self.barrier()
        self._in_grid.settle("a race: blocks share a word of the result")

    def access(
        self, space: str, threads: np.ndarray, addresses: np.ndarray, size: int, data: np.ndarray | None
    ) -> np.ndarray:
        """Reads `size` bytes for each thread, or writes its row of `data`. `nc` is read-only global memory."""
        if (addresses % size).any():
            raise KernelFault(f"a misaligned access of {size} bytes")
        found, numbers = np.zeros((len(threads), size), np.uint8), addresses >> _BUFFER_BITS
        locate = {"shared": self._in_shared, "local": self._in_local}.get(space, self._in_global)
        for own in (numbers == number for number in np.unique(numbers)):  # threads may pick different buffers
            buffer, places = locate(space, threads[own], addresses[own], size, data is not None)
            if data is not None:
                buffer[places] = data[own]
            found[own] = buffer[places]
        return found

    def _in_local(
        self, _: str, threads: np.ndarray, addresses: np.ndarray, size: int, is_write: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        if addresses.min() < 0 or addresses.max() + size > self._local_bytes:
            raise KernelFault("an access out of the range of local memory")
        places = (threads * self._local_bytes + addresses)[:, None] + np.arange(size)
        self._is_local_written[places] |= is_write
        if not self._is_local_written[places].all():
            raise KernelFault("a read of local memory that nothing has written")
        return self._local, places

    def _in_shared(
        self, _: str, threads: np.ndarray, addresses: np.ndarray, size: int, is_write: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        if addresses.min() < 0 or addresses.max() + size > self._shared_bytes:
            raise KernelFault("an access out of the range of shared memory")
        places = (threads // self._threads * self._shared_bytes + addresses)[:, None] + np.arange(size)
        self._is_written[places] |= is_write
        if not self._is_written[places].all():
            raise KernelFault("a read of shared memory that nothing has written")
        self._in_tile.add(places, threads, is_write)
        # Wide accesses are served in halves or quarters of a warp. Threads that want one word share a cycle.
        size = max(size, _WORD_BYTES)
        slots = _BANKS * _WORD_BYTES // size
        turns, wanted = np.divmod(np.unique(threads // slots << 32 | addresses // size), 1 << 32)
        load = np.bincount(turns * slots + wanted % slots, minlength=(turns[-1] + 1) * slots).reshape(-1, slots).max(1)
        self.counts.cycles += int(load.sum())
        self.counts.least_cycles += int(np.count_nonzero(load))
        return self._shared, places

    def _in_global(
        self, space: str, threads: np.ndarray, addresses: np.ndarray, size: int, is_write: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        numbers, offsets = np.divmod(addresses, 1 << _BUFFER_BITS)
        number = int(numbers[0]) - 1
        if not 0 <= number < len(self._buffers) or offsets.max() + size > len(self._buffers[number]):
            raise KernelFault("an access out of the range of its buffer")
        places, is_array = offsets[:, None] + np.arange(size), number < len(self._arrays)
        if is_array and id(self._arrays[number]) in self._results:
            if space == "nc":
                raise KernelFault("a result is read through the read-only cache")
            marks = places + (self._results.index(id(self._arrays[number])) << _BUFFER_BITS)
            self._in_block.add(marks, threads, is_write)
            self._in_grid.add(marks, self._blocks[threads // self._threads], is_write)
        elif is_write:
            raise KernelFault("a write to an operand")
        if is_array and self._arrays[number].nbytes * _LARGE_SHARE > max(array.nbytes for array in self._arrays):
            requests = threads // _WARP << _BUFFER_BITS | offsets
            self.counts.useful_bytes += size * len(np.unique(requests))
            self.counts.sector_bytes += _SECTOR_BYTES * len(np.unique(requests // _SECTOR_BYTES))
        return self._buffers[number], places
