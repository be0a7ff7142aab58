"""Ranks compiled programs by a cost that is counted from their optimized HLO. Its unit is a byte of memory."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jaxlib.mlir import ir

from hlotool.rewrite import overlap, unscale
from hlotool.rewrite.log import Log, Site
from hlotool.xla import defects, hlo, traffic
from hlotool.xla.compiler import Compiler
from hlotool.xla.targets import Target
from hlotool.xla.traffic import Traffic

TIE = 0.02  # a smaller share is below what the model can tell

_GPU_WIRE = 7.0  # memory bandwidth over NVLink's
_GPU_LAUNCH = 1 << 22
_GPU_SCRATCH_SLACK = 1 << 20  # alignment and loop counters

_CPU_CACHED = 0.25
# Timed in loops, as bytes streamed in the same time: a kernel 1.5 to 1.8 KiB, a collective 330 KiB on 2 devices
# and 740 KiB on 8.
_CPU_LAUNCH = 1 << 11
_CPU_RENDEZVOUS = 1 << 19
# Costs count no arithmetic, which is most of what a small gathered FFT wastes. Charged in full, an exchange outside
# any loop would outweigh that.
_CPU_FIRST_RENDEZVOUS = 1 << 16
_CPU_SCRATCH = 2.0  # it is mapped afresh on each call, page by page
_CPU_OUTER_CACHE = 8  # times the cache that tiles aim for


@dataclass
class Candidate:
    """A module that XLA has compiled."""

    module: ir.Module
    executable: Any
    target: Target
    log: Log = field(default_factory=Log)

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(event.rewrite for event in self.log.fired)) or "the original"

    @cached_property
    def text(self) -> str:
        return self.executable.as_text()

    @cached_property
    def hlo(self) -> hlo.Module:
        return hlo.parse(self.text)

    @cached_property
    def traffic(self) -> Traffic:
        return traffic.count(self.hlo, self.executable.memory_analysis(), self.target.platform)

    @cached_property
    def cost(self) -> float:
        counts = self.traffic
        if self.target.platform == "cpu":
            return _cpu_cost(counts, self.target.cache_bytes or 0)
        copied = 2 * sum(launch.repeats * launch.kept for launch in counts.launches)
        return counts.memory + copied + _GPU_WIRE * counts.wire + _GPU_LAUNCH * (counts.kernels + counts.collectives)

    @property
    def runs(self) -> bool:
        return self.target.platform != "cpu" or not defects.has_unrunnable_fft(self.hlo)


@dataclass(frozen=True)
class Ranking:
    """The tactics of one site, with the cost of the whole program under each that was tried."""

    site: Site
    costs: dict[str, float]  # seconds if timed, else the counted cost
    timed: bool


def why_unsafe(candidate: Candidate, original: Candidate, compiler: Compiler) -> str | None:
    if compiler.interface(candidate.executable) != compiler.interface(original.executable):
        return "XLA gave it other shardings or layouts"
    if candidate.target.platform == "cpu":
        overwriting = defects.self_overwriting_fusions
        if not candidate.runs or overwriting(candidate.hlo) > overwriting(original.hlo):
            return "XLA would miscompile it"
    return None


def needs_more_scratch(candidate: Candidate, *others: Candidate) -> bool:
    """On a GPU, a program that fitted must still fit."""
    needed, *allowed = (each.traffic.scratch + each.traffic.fft_scratch for each in (candidate, *others))
    return candidate.target.platform == "gpu" and needed > max(allowed) + _GPU_SCRATCH_SLACK


def why_it_loses(candidate: Candidate, best: Candidate, original: Candidate, compiler: Compiler) -> str | None:
    """None if the candidate should replace the best one so far."""
    if reason := why_unsafe(candidate, original, compiler):
        return reason
    if not best.runs or (candidate.log.has(overlap.NAME) and best is original):
        return None  # the user asked for overlap, whose gain no count shows
    if needs_more_scratch(candidate, original, best):
        return "it needs more scratch memory"
    if candidate.log.has(unscale.NAME) and candidate.traffic.kernels > best.traffic.kernels:
        return "it adds a kernel"
    if candidate.cost >= best.cost * (1 - TIE):
        return f"it costs {candidate.cost / max(best.cost, 1):.2f} times {best.name}"
    return None


def _cpu_cost(traffic: Traffic, cache_bytes: int) -> float:
    def per_byte(buffer: int) -> float:
        if buffer <= cache_bytes:
            return _CPU_CACHED
        return (1 + _CPU_CACHED) / 2 if buffer <= _CPU_OUTER_CACHE * cache_bytes // 2 else 1.0

    total = _CPU_SCRATCH * traffic.scratch
    for launch in traffic.launches:
        if launch.wire is None:
            once = _CPU_LAUNCH + sum(touch.bytes * per_byte(touch.buffer) for touch in launch.touches)
        else:
            once = _CPU_RENDEZVOUS + 2 * launch.wire * per_byte(launch.wire)
            total -= (_CPU_RENDEZVOUS - _CPU_FIRST_RENDEZVOUS) * min(launch.repeats, 1)
        total += launch.repeats * once
    return total
