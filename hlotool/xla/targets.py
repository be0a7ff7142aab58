"""The devices to compile for, and what the rewrites need to know about them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jax

from hlotool.errors import HlotoolError
from hlotool.xla import gpus

NAMES = ("cpu", "gpu", *gpus.GPUS)
_USUAL_L2_BYTES = 1 << 20
_FORKED_TILE = 4


@dataclass(frozen=True)
class Target:
    devices: tuple[Any, ...]

    @property
    def platform(self) -> str:
        """Only CUDA is "gpu". JAX calls other GPUs that too, and works around faults of their FFT libraries."""
        device = self.devices[0]
        if device.platform not in ("gpu", "cuda"):
            return device.platform
        maker = f"{device.platform} {device.client.platform_version} {device.device_kind}".lower()
        return "rocm" if "rocm" in maker else "gpu" if "cuda" in maker or "nvidia" in maker else "another GPU"

    @property
    def is_attached(self) -> bool:
        """Compile-only devices can run nothing."""
        return self.devices[0] in attached(self.devices[0].platform)

    @property
    def spans_hosts(self) -> bool:
        return len({device.process_index for device in self.devices}) > 1

    @property
    def local_devices(self) -> list[Any]:
        return [device for device in self.devices if device.process_index == device.client.process_index()]

    @property
    def description(self) -> str:
        return f"{len(self.devices)} × {self.devices[0].device_kind}"

    @property
    def cache_bytes(self) -> int | None:
        """The cache that one device's tiles should fit, or None where tiling is not known to pay.

        Hosts may differ in cache, and would deadlock on different plans. Each small exchange between
        them would also pay the network's latency.
        """
        if self.platform != "cpu" or self.spans_hosts:
            return None
        own = cores() // len(self.devices)
        # A device with several cores forks and joins in every kernel, which takes larger tiles to pay for.
        return _l2_bytes() * (_FORKED_TILE * own if own > 1 else 1)


def request_cpu_devices(count: int) -> None:
    """Has an effect only before JAX starts its backends."""
    try:
        jax.config.update("jax_num_cpu_devices", max(count, jax.config.jax_num_cpu_devices))
    except RuntimeError:
        return
    if jax.__version__.startswith("0.11."):
        os.environ.setdefault("PJRT_NPROC", str(max(4 * count, cores())))  # its FFT deadlocks on few threads


def by_name(name: str | None, count: int) -> Target:
    """Without a name: the attached GPUs if there are enough, else the CPU."""
    if name is not None and name not in NAMES:
        raise HlotoolError(f"unknown target {name!r}: choose one of {', '.join(NAMES)}")
    if name in gpus.GPUS:
        return Target(tuple(gpus.compile_only_devices(name, count)))
    request_cpu_devices(count)
    if name is None:
        name = "gpu" if len(attached("gpu")) >= count else "cpu"
    if name == "gpu" and not attached("gpu"):
        gpus.require_cuda_plugin(name)
    devices = attached(name)
    if len(devices) < count:
        advice = " Use --target h100 or a100 to compile with none attached." if name == "gpu" else ""
        needed = f"{count} {name.upper()} {'device is' if count == 1 else 'devices are'} needed"
        raise HlotoolError(f"{needed}, and JAX finds {len(devices)}.{advice}")
    return Target(tuple(devices[:count]))


def attached(platform: str) -> Sequence[Any]:
    try:
        return jax.devices(platform)
    except RuntimeError:
        return ()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _l2_bytes() -> int:
    for level in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            if int((level / "level").read_text()) == 2:
                return int((level / "size").read_text().strip().removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return _USUAL_L2_BYTES
