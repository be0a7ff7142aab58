"""The back end for NVIDIA's GPUs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from math import prod
from typing import TYPE_CHECKING

from hlotool.errors import TacticError
from hlotool.kernels.description import Kernel
from hlotool.kernels.gpu import assembler, libdevice, schedule as on_rows
from hlotool.kernels.gpu.buffers import shared_bytes_of
from hlotool.kernels.gpu.schedule import PADDING, row_bytes
from hlotool.kernels.knobs import Knobs
from hlotool.kernels.stencils import gpu_schedule as on_grids
from hlotool.kernels.stencils.description import Stencil
from hlotool.kernels.sweeps import most_live

if TYPE_CHECKING:
    from hlotool.kernels.gpu.ptx import Launch

Schedule = on_rows.Schedule | on_grids.Schedule
_ALL_SHARED_BYTES = {"sm_90": 228 << 10, "sm_100": 228 << 10}  # where that is more than one block is allowed
_USUALLY_ENOUGH = 512  # resident threads, to leave each its registers
_ROWS_IN_A_SECTOR = 4


@dataclass(frozen=True)
class GpuBackend:
    shared_bytes: int  # that a block may use
    architecture: str
    parallel_rows = 4096
    fewest_rows = 4

    @property
    def functions(self) -> frozenset[str]:
        return libdevice.functions()

    def load(self) -> None:
        from hlotool.kernels.gpu import ptx  # it loads LLVM

        ptx.machine()

    def can_schedule(self, kernel: Kernel) -> bool:
        """A second buffer must leave room for a tile that uses whole sectors."""
        if isinstance(kernel, Stencil):
            return on_grids.can_schedule(kernel, self.shared_bytes)
        if not kernel.transforms or max(kernel.binding.buffers) > 1 or kernel.binding.spares:
            return False
        is_across = any(1 in map(abs, x.strides) and 8 * kernel.touched_bytes(x) > kernel.points for x in kernel.moving)
        needed = row_bytes(kernel) * PADDING * (_ROWS_IN_A_SECTOR if is_across else 1)
        return needed <= self.shared_bytes or (most_live(kernel) == 1 and row_bytes(kernel) <= self.shared_bytes)

    def candidates(self, kernel: Kernel) -> Iterator[Schedule]:
        """Blocks that share a multiprocessor hide each other's waiting. Each later one leaves a thread more registers,
        or needs fewer."""
        if isinstance(kernel, Stencil):
            yield from on_grids.candidates(kernel, self.shared_bytes)
            return
        plan, knobs = on_rows.schedule(kernel, self.shared_bytes), Knobs(kernel.knobs, on_rows.KNOBS)
        if "tile" in knobs:
            on_rows.check_shared(knobs, shared_bytes_of(kernel, plan), self.shared_bytes)
        while True:
            yield from (replace(plan, resident=threads) for threads in on_rows.residencies(knobs))
            if prod(plan.tile) == 1 or "tile" in knobs:
                return
            plan = on_rows.schedule(kernel, max(prod(plan.tile) * 3 // 4, 1) * row_bytes(kernel))

    def offers(self, kernel: Kernel) -> list[str]:
        found, bytes_ = [], self.shared_bytes
        for knobs in on_grids.offers(kernel, bytes_) if isinstance(kernel, Stencil) else on_rows.offers(kernel, bytes_):
            with suppress(TacticError):
                next(self.candidates(kernel.with_knobs(knobs)))
                found.append(knobs)
        return found

    def chosen(self, kernel: Kernel) -> Schedule:
        return _first_without_spills(self, kernel)

    def cost(self, kernel: Kernel, schedule: Schedule) -> float:
        return schedule.cost

    def emit(self, kernel: Kernel, schedule: Schedule) -> "Launch":
        from hlotool.kernels.gpu import ptx

        return ptx.compiled(kernel, schedule, _ALL_SHARED_BYTES.get(self.architecture, self.shared_bytes))


@lru_cache(256)
def _first_without_spills(backend: GpuBackend, kernel: Kernel) -> Schedule:
    if assembler.ptxas(backend.architecture) is None:
        return min(islice(backend.candidates(kernel), 4), key=lambda each: abs(each.resident - _USUALLY_ENOUGH))
    spills: dict[str, tuple[int, Schedule]] = {}
    for candidate in backend.candidates(kernel):
        with suppress(ChildProcessError):  # ptxas 12.9 can crash when registers are scarce, and so could a driver
            if (text := backend.emit(kernel, candidate).ptx) not in spills:
                spills[text] = assembler.assembled(text, backend.architecture).spilled_bytes, candidate
            if not spills[text][0]:
                return candidate
    if not spills:
        raise ChildProcessError(f"ptxas crashes on the kernel for {kernel}")
    return min(spills.values(), key=lambda pair: pair[0])[1]
