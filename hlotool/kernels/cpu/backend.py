"""The back end for this host's CPU. Which kernels it can schedule, and at what cost, is the same on every host."""

from collections.abc import Iterator
from dataclasses import dataclass

from hlotool.kernels.cpu import lanes, libmvec, schedule as on_rows
from hlotool.kernels.cpu.host import host
from hlotool.kernels.description import Kernel
from hlotool.kernels.stencils import cpu_schedule as on_grids
from hlotool.kernels.stencils.description import Stencil
from hlotool.kernels.sweeps import longest_buffer, most_live

Schedule = on_rows.Schedule | on_grids.Schedule
_STENCIL_COST = 2  # XLA's loops move bytes as fast, and only its FFT is slower
_MOST_POINTS = 3 << 12  # in a row's live buffers. With the widest vectors that is 1.5 MiB, about a second-level cache


@dataclass(frozen=True)
class CpuBackend:
    may_differ: bool = False  # other hosts must form the same kernels, whatever their libraries
    parallel_rows = 128
    fewest_rows = 8

    @property
    def functions(self) -> frozenset[str]:
        return frozenset() if self.may_differ else libmvec.functions()

    def load(self) -> None:
        from hlotool.kernels.cpu import machine  # it loads LLVM

        machine.jit()

    def can_schedule(self, kernel: Kernel) -> bool:
        if isinstance(kernel, Stencil):
            return on_grids.can_schedule(kernel)
        return most_live(kernel) * longest_buffer(kernel) <= _MOST_POINTS

    def candidates(self, kernel: Kernel) -> Iterator[Schedule]:
        yield on_grids.schedule(kernel, host()) if isinstance(kernel, Stencil) else on_rows.schedule(kernel, host())

    def offers(self, kernel: Kernel) -> list[str]:
        return list(on_grids.offers(kernel, host()) if isinstance(kernel, Stencil) else on_rows.offers(kernel, host()))

    def chosen(self, kernel: Kernel) -> Schedule:
        return next(self.candidates(kernel))

    def cost(self, kernel: Kernel, schedule: Schedule) -> float:
        return _STENCIL_COST if isinstance(kernel, Stencil) else lanes.cost(kernel, lanes.ranked_axes(kernel)[0])

    def emit(self, kernel: Kernel, schedule: Schedule) -> bytes:
        from hlotool.kernels.cpu import machine

        return machine.object_code(kernel, schedule, host())
