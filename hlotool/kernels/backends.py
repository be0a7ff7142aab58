"""What every back end offers, and the one that suits a target."""

from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any, Protocol

from hlotool.kernels.cpu.backend import CpuBackend
from hlotool.kernels.description import Kernel
from hlotool.kernels.gpu.backend import GpuBackend
from hlotool.target import Target


class Backend(Hashable, Protocol):
    """A schedule is one value of the back end's own type, which is costed, compiled and printed."""

    @property
    def parallel_rows(self) -> int:
        """That keep the machine busy."""

    @property
    def fewest_rows(self) -> int:
        """Fewer are better split into shorter ones."""

    @property
    def functions(self) -> frozenset[str]:
        """Those that its library has."""

    def load(self) -> None:
        """Raises if it cannot generate code here."""

    def can_schedule(self, kernel: Kernel) -> bool: ...

    def candidates(self, kernel: Kernel) -> Iterator[Any]:
        """Schedules with the kernel's knobs, the likeliest to be best first. Raises `TacticError` past a limit."""

    def offers(self, kernel: Kernel) -> list[str]:
        """A handful of unlike settings of the knobs, which are worth timing."""

    def chosen(self, kernel: Kernel) -> Any:
        """The schedule that runs. Finding it may take compiling."""

    def cost(self, kernel: Kernel, schedule: Any) -> float:
        """The time for each element, where 1 is a kernel that reads and writes as the machine likes best."""

    def emit(self, kernel: Kernel, schedule: Any) -> Any: ...


def backend_of(target: Target) -> Backend:
    if target.platform == "gpu":
        return GpuBackend(target.shared_bytes, target.architecture)
    return CpuBackend(may_differ=target.spans_hosts)


@lru_cache(1024)
def likely_cost(backend: Backend, kernel: Kernel) -> float:
    return backend.cost(kernel, next(backend.candidates(kernel))) if kernel.ops else 0
