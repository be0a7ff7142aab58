"""Ranks compiled programs by a cost that is counted from their optimized HLO. Its unit is a byte of memory."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jaxlib.mlir import ir

from hlotool.driver.recipe import Recipe
from hlotool.kernels import calls
from hlotool.kernels.backends import backend_of
from hlotool.rewrite.collectives.local_copies import exchange_by_copies
from hlotool.rewrite.collectives.overlap import overlap_exchanges
from hlotool.rewrite.common.log import Log, Site
from hlotool.rewrite.fft.unscale import unscale_inverse_ffts
from hlotool.rewrite.passes import GENERATING
from hlotool.target import Target
from hlotool.xla.compiling.compiler import Compiler
from hlotool.xla.hlo import defects, parser, traffic
from hlotool.xla.hlo.traffic import Traffic

NO_GAIN = "it costs the same as the original"
TIE = 0.02  # a smaller share is below what the model can tell
ONLY_IF_ASKED = (overlap_exchanges.name, exchange_by_copies.name)


@dataclass
class Adjustments:
    """What a candidate's cost depends on besides its HLO."""

    extra_flops: float = 0  # that the rewrites repeat. Arithmetic that they save shows as bytes saved
    spared_stalls: float = 0  # the cost of slow fused arithmetic that they remove
    share: float = 1  # of the original's cost that is counted, where they remove arithmetic that is not
    timed_kernels: dict[str, float] = field(default_factory=dict)  # their costs on the device, for each byte


@dataclass
class Candidate:
    """A module that XLA has compiled."""

    module: ir.Module
    executable: Any
    target: Target
    log: Log = field(default_factory=Log)
    adjustments: Adjustments = field(default_factory=Adjustments)
    recipe: Recipe | None = None

    @property
    def name(self) -> str:
        return " + ".join(self.log.rewrites) or "the original"

    @property
    def has_kernels(self) -> bool:
        return any(map(self.log.has, GENERATING))

    @cached_property
    def text(self) -> str:
        return self.executable.as_text()

    @cached_property
    def hlo(self) -> parser.Module:
        return parser.parse(self.text)

    @cached_property
    def traffic(self) -> Traffic:
        return traffic.count(self.hlo, self.executable.memory_analysis(), self.target.platform)

    @cached_property
    def cost(self) -> float:
        counted = _cost(self.traffic, self.target, self._kernel_costs)
        counted += self.target.costs.flop * self.adjustments.extra_flops
        # The original is not charged for its stalls, so the saving is credited as a share.
        return self.adjustments.share * counted * counted / (counted + self.adjustments.spared_stalls or 1)

    @property
    def _kernel_costs(self) -> dict[str, float]:
        """For each byte, by the kernel's name. Every transform of a row after its first costs half a pass more."""
        each, backend, counted = self.target.costs.generated_byte, backend_of(self.target), {}
        for kernel in calls.declared_in(self.module):
            passes = max(1 + len(kernel.transforms) * kernel.transformed_share, 2) / 2 if kernel.ops else 0
            counted[kernel.name] = each * backend.cost(kernel, backend.chosen(kernel)) * passes if passes else 0
        return counted | self.adjustments.timed_kernels

    @property
    def runs(self) -> bool:
        return not (self.target.has_known_miscompiles and defects.has_unrunnable_fft(self.hlo))


@dataclass(frozen=True)
class Ranking:
    """The tactics of one site, with the cost of the whole program under each that was tried."""

    site: Site
    costs: dict[str, float]  # seconds if timed, else the counted cost
    timed: bool


def why_unsafe(candidate: Candidate, original: Candidate, compiler: Compiler) -> str | None:
    if compiler.interface(candidate.executable) != compiler.interface(original.executable):
        return "XLA gave it other shardings or layouts"
    if candidate.target.has_known_miscompiles:
        overwriting = defects.self_overwriting_fusions
        if not candidate.runs:
            return "XLA gave one of its FFTs a layout that XLA's CPU runtime refuses, so it would fail to run"
        if overwriting(candidate.hlo) > overwriting(original.hlo):
            return "XLA fused it into a loop that overwrites an array while reading it, which can give wrong results"
    return None


def needs_more_scratch(candidate: Candidate, *others: Candidate) -> bool:
    """On a GPU, a program that fitted must still fit."""
    needed, *allowed = (each.traffic.scratch + each.traffic.fft_scratch for each in (candidate, *others))
    return (slack := candidate.target.scratch_slack) is not None and needed > max(allowed) + slack


def why_it_loses(candidate: Candidate, best: Candidate, original: Candidate, compiler: Compiler) -> str | None:
    """None if the candidate should replace the best one so far."""
    if reason := why_unsafe(candidate, original, compiler):
        return reason
    if not best.runs or (best is original and any(map(candidate.log.has, ONLY_IF_ASKED))):
        return None  # no count shows the gain of what the user asked for
    if needs_more_scratch(candidate, original, best):
        return "it needs more scratch memory"
    if candidate.log.has(unscale_inverse_ffts.name) and candidate.traffic.kernels > best.traffic.kernels:
        return "it adds a kernel"
    if candidate.cost >= best.cost * (1 - TIE):
        ratio = candidate.cost / max(best.cost, 1)
        is_tie = round(ratio, 2) == 1 and best is original
        return NO_GAIN if is_tie else f"its counted cost is {ratio:.2f} times that of {best.name}"
    if original.runs and candidate.cost + _repeated_arithmetic(candidate, original) >= original.cost:
        return "XLA would repeat so much of its arithmetic that nothing is saved"
    return None


def _repeated_arithmetic(candidate: Candidate, original: Candidate) -> float:
    if not (weight := candidate.target.costs.fused_byte):
        return 0
    after, before = (traffic.fused_arithmetic(each.hlo, each.traffic) for each in (candidate, original))
    return candidate.adjustments.share * weight * max(after - before, 0)


def _cost(traffic: Traffic, target: Target, kernel_costs: dict[str, float]) -> float:
    costs, per_byte = target.costs, target.cost_of_byte
    # Generated kernels ask for huge pages, but exchanges write scratch too.
    has_huge_pages = kernel_costs and not traffic.collectives
    total = costs.scratch_byte * traffic.scratch * (costs.generated_byte if has_huge_pages else 1)
    for launch in traffic.launches:
        if launch.wire is None:
            weight, least = (
                (kernel_costs[name], costs.cached_generated_byte)
                if (name := launch.generated or "") in kernel_costs
                else (1, 0)
            )
            once = costs.kernel + weight * sum(x.bytes * max(per_byte(x.buffer), least) for x in launch.touches)
        else:
            moved = 2 * launch.kept + costs.wire_byte * (launch.wire - launch.kept)
            once = costs.collective + moved * per_byte(launch.wire)
            total -= (costs.collective - costs.first_collective) * min(launch.repeats, 1)
        total += launch.repeats * once
    return total
