"""What a benchmark run finds. The JSON output is these fields, where every figure is under `timed` or `counted`."""

from dataclasses import dataclass, field
from typing import Any

from hlotool.bench.measuring.timing import Ratio, Times

SCHEMA_VERSION = 1
BASELINE, DEFAULT, TUNED, PEER = "jax.jit", "hlotool", "hlotool tuned", "Enzyme-JAX"
COPY, EXCHANGE, WITH_KERNELS, NO_KERNELS = "copy", "all_to_all", "--kernels", "--no-kernels"
STEP_COPY, DEVITO = "copy each step", "Devito"
OK, WRONG, FAILED, SKIPPED = "ok", "wrong", "failed", "skipped"


@dataclass(frozen=True)
class Counted:
    """Per device, from the compiled program."""

    kernels: int
    collectives: int
    memory_bytes: int
    wire_bytes: int
    argument_bytes: int
    output_bytes: int
    scratch_bytes: int


@dataclass(frozen=True)
class Timings:
    compile_seconds: float
    compile_ratio: float  # over jax.jit's
    run: Times
    speedup: Ratio


@dataclass
class Contender:
    status: str = OK
    reason: str | None = None
    relative_error: float | None = None
    timed: Timings | None = None
    counted: Counted | None = None


@dataclass
class WorkloadResult:
    workload: str
    size: int
    devices: int
    skipped: str | None = None
    one_share: bool = False
    rewrites: list[str] = field(default_factory=list)
    fallback: str | None = None
    contenders: dict[str, Contender] = field(default_factory=dict)

    @property
    def is_faulty(self) -> bool:
        """A peer's wrong answer is a finding, and no fault of this run."""
        own = (contender for name, contender in self.contenders.items() if name not in (PEER, DEVITO))
        return any(contender.status in (WRONG, FAILED) for contender in own)

    def speedup(self, name: str) -> float | None:
        contender = self.contenders.get(name)
        return contender.timed.speedup.median if contender and contender.timed else None

    @property
    def memory_ratio(self) -> float | None:
        before, after = (self.contenders.get(name, Contender()).counted for name in (BASELINE, DEFAULT))
        return after.memory_bytes / before.memory_bytes if before and after else None


@dataclass(frozen=True)
class CaseResult:
    case: str
    result: Contender
    kernels: int = 0


@dataclass(frozen=True)
class Mean:
    """A geometric mean, and how many workloads gave a figure for it."""

    value: float
    workloads: int


@dataclass(frozen=True)
class Overhead:
    """One line of an overhead benchmark."""

    name: str
    timed: dict[str, Any]
    counted: dict[str, int] = field(default_factory=dict)
    group: str | None = None  # the lines that share a summary


@dataclass
class Results:
    machine: dict[str, Any]
    settings: dict[str, Any]
    workloads: list[WorkloadResult] = field(default_factory=list)
    overheads: dict[str, list[Overhead]] = field(default_factory=dict)
    cases: list[CaseResult] = field(default_factory=list)

    @property
    def faults(self) -> list[str]:
        """The cases and workloads in which hlotool was wrong, or could not run."""
        cases = [each.case for each in self.cases if each.result.status in (WRONG, FAILED)]
        return cases + [result.workload for result in self.workloads if result.is_faulty]
