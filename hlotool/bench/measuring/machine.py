"""The devices of a benchmark run, and the description of the machine that goes with its figures."""

import importlib.metadata
import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hlotool
from hlotool.driver.verification import memory
from hlotool.driver.verification.inspector import Inspector
from hlotool.errors import HlotoolError
from hlotool.target import Target, cores
from hlotool.xla.devices import gpus, targets
from hlotool.xla.devices.peers import Peers

DEVICES = 8  # the most that a workload uses
_PACKAGES = ("jax", "jaxlib", "jaxdecomp", "enzyme-ad")
_LIBRARIES = ("dlux", "exponax", "jax-cfd", "jaxpm", "optax", "pdequinox")


@dataclass(frozen=True)
class Machine:
    target: str
    devices: Sequence[Any]

    @property
    def platform(self) -> str:
        return "cpu" if self.target == "cpu" else "gpu"

    @property
    def can_run(self) -> bool:
        return self.target not in gpus.GPUS

    @property
    def inspector(self) -> Inspector | None:
        """Its first device also checks the kernels that are planned for stand-ins."""
        target = Target.of(self.devices[:1])
        return Inspector.of(target, Peers.of(target, "bench"))

    def planning_devices(self, count: int) -> Sequence[Any]:
        """Devices to rewrite for. With too few GPUs attached, compile-only ones of the nearest model stand in."""
        if count <= len(self.devices):
            return self.devices[:count]
        own = float(getattr(self.devices[0], "compute_capability", 0))
        model = next((name for name, gpu in gpus.GPUS.items() if gpu.capability <= own), "t4")
        return gpus.compile_only_devices(model, count)

    def description(self, with_libraries: bool = False) -> dict[str, Any]:
        installed = _installed(_PACKAGES + _LIBRARIES if with_libraries else _PACKAGES)
        return {
            "target": self.target,
            "device": self.devices[0].device_kind,
            "devices": len(self.devices),
            "can_run": self.can_run,
            "processor": _processor(),
            "cores": cores(),
            "memory_bytes": memory.of_host(),
            "system": f"{platform.system()} {platform.machine()}",
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
            "versions": {"hlotool": hlotool.__version__, **installed, "python": platform.python_version()},
        }


def machine_for(target: str | None) -> Machine:
    """Without a name: the attached GPUs if there are any, else the CPU."""
    targets.request_cpu_devices(DEVICES)
    target = target or ("gpu" if targets.attached("gpu") else "cpu")
    if target != "gpu":
        return Machine(target, targets.by_name(target, DEVICES).devices)
    if not targets.attached("gpu"):
        gpus.require_cuda_plugin(target)
        raise HlotoolError("JAX finds no GPU. Use --target h100 or a100 for counts without one, or --target cpu.")
    return Machine(target, targets.attached("gpu")[:DEVICES])


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.processor() or platform.machine())


def _installed(packages: Sequence[str]) -> dict[str, str]:
    return {name: found.version for name in packages for found in importlib.metadata.distributions(name=name)}
