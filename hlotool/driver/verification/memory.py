"""Whether a run fits this machine. On a CPU, one that does not is killed with no message."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from hlotool.target import Target
from hlotool.units import format_bytes

_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def of_host() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _cgroups())])


def free_on_host() -> int:
    return min([psutil.virtual_memory().available, *(limit - used for limit, used in _cgroups())])


def _cgroups() -> Iterator[tuple[int, int]]:
    """A container's limit, and what it uses besides files that the system would drop."""
    for folder, limit, used, cached in _CGROUPS:
        with suppress(OSError, ValueError):  # there is none, or it says "max"
            figures = dict(line.split() for line in Path(folder, "memory.stat").read_text().splitlines())
            most, taken = (int(Path(folder, name).read_text()) for name in (limit, used))
            yield most, taken - int(figures.get(cached, 0))


def of_one_call(executable: Any) -> int:
    """On each device. An output in a donated buffer counts again, because the runs here copy what they donate."""
    sizes = executable.memory_analysis()
    return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes


def free_on(device: Any) -> int | None:
    """Not every allocator gives figures."""
    figures = device.memory_stats() or {}
    if "bytes_limit" in figures:
        return figures["bytes_limit"] - figures.get("bytes_in_use", 0)
    return free_on_host() if device.platform == "cpu" else None


def has_room(target: Target, per_device: int) -> bool:
    """Whether runs on all local devices fit in half of what is free. That may lie in pieces, or be about to be used."""
    devices = target.local_devices
    needed = per_device * (1 if target.has_own_memory else len(devices))
    # One device that runs out of memory raises an error. Among several, the others would wait for it.
    return all(len(target.devices) == 1 if free is None else 2 * needed <= free for free in map(free_on, devices))


def ran_out(error: Exception) -> bool:
    """XLA reports a work area that cuFFT cannot have as an internal error."""
    return "RESOURCE_EXHAUSTED" in str(error) or "Failed to create cuFFT" in str(error)


def shortfall(target: Target, per_device: int, on_host: int = 0) -> str | None:
    """What is missing, as the rest of a sentence, or None if it fits."""
    devices = target.local_devices
    device_limit = (devices[0].memory_stats() or {}).get("bytes_limit") if target.has_own_memory else None
    needs = [(on_host + (0 if device_limit else per_device * len(devices)), of_host(), "memory")]
    if device_limit:
        needs.append((per_device, device_limit, "memory on each device"))
    for needed, available, what in needs:
        if needed > available:
            return f"needs at least {format_bytes(needed)} of {what}, and this machine has {format_bytes(available)}"
    return None
