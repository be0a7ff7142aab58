"""Finds the devices to compile for."""

import os
from collections.abc import Sequence
from typing import Any

import jax

from hlotool.errors import HlotoolError
from hlotool.target import Target, cores
from hlotool.xla.devices import gpus

NAMES = ("cpu", "gpu", *gpus.GPUS)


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
        return Target.of(gpus.compile_only_devices(name, count))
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
    return Target.of(devices[:count])


def attached(platform: str) -> Sequence[Any]:
    try:
        return jax.devices(platform)
    except RuntimeError:
        return ()


def is_attached(target: Target) -> bool:
    """Compile-only devices can run nothing."""
    return target.devices[0] in attached(target.devices[0].platform)
