"""Whether a run fits this machine. On a CPU, one that does not is killed with no message."""

import os
from pathlib import Path
from typing import Any

from hlotool.target import Target
from hlotool.units import format_bytes

_SPARE = 1.2
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def of_host() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")] if hasattr(os, "sysconf") else [1 << 62]
    for path in map(Path, _CGROUP_LIMITS):
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def of_one_call(executable: Any) -> int:
    """On each device. An output in a donated buffer counts again, because the runs here copy what they donate."""
    sizes = executable.memory_analysis()
    return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes


def is_free(device: Any, size: int, if_unknown: bool) -> bool:
    """With room to spare, since what is free may lie in pieces. Not every allocator gives figures."""
    figures = device.memory_stats() or {}
    if "bytes_limit" not in figures:
        return size <= of_host() if device.platform == "cpu" else if_unknown
    return size * _SPARE <= figures["bytes_limit"] - figures.get("bytes_in_use", 0)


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
