"""Ranks compiled programs by a cost that is counted from their optimized HLO. Its unit is a byte of memory."""

from hlotool.xla.targets import Target
from hlotool.xla.traffic import Traffic

TIE = 0.02  # a smaller share is below what the model can tell

_GPU_WIRE = 7.0  # memory bandwidth over NVLink's
_GPU_LAUNCH = 1 << 22
_GPU_SCRATCH_SLACK = 1 << 20  # alignment and loop counters

_CPU_CACHED = 0.25
_CPU_LAUNCH = 1 << 11
_CPU_RENDEZVOUS = 1 << 16
_CPU_SCRATCH = 2.0  # it is mapped afresh on each call, page by page
_CPU_OUTER_CACHE = 8  # times the cache that tiles aim for


def cost(traffic: Traffic, target: Target) -> float:
    if target.platform == "cpu":
        return _cpu_cost(traffic, target.cache_bytes or 0)
    return traffic.memory + _GPU_WIRE * traffic.wire + _GPU_LAUNCH * (traffic.kernels + traffic.collectives)


def objection(candidate: Traffic, original: Traffic, target: Target) -> str | None:
    """A reason to refuse a candidate whatever its cost."""
    if target.platform == "gpu" and candidate.scratch > original.scratch + _GPU_SCRATCH_SLACK:
        return "it needs more scratch memory"  # a program that fitted must still fit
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
        total += launch.repeats * once
    return total
