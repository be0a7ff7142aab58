"""GPUs that XLA can compile for with none attached."""

from dataclasses import dataclass
from typing import Any

import jaxlib
from jax.experimental import topologies

from hlotool.errors import HlotoolError, first_line
from hlotool.xla.devices import plugin


@dataclass(frozen=True)
class Gpu:
    product: str
    capability: float
    cores: int
    fpus_per_core: int
    shared_memory_kib: int
    l2_mib: int
    clock_ghz: float
    bytes_per_second: int
    memory_gib: int
    threads_per_core: int = 2048
    reserved_kib: int = 1  # of shared memory, for each block

    def description(self) -> str:
        """XLA's GpuTargetConfigProto, as text."""
        limits = {
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": self.threads_per_core,
            "registers_per_block_limit": 1 << 16,
            "registers_per_core_limit": 1 << 16,
            "block_dim_limit_x": (1 << 31) - 1,
            "block_dim_limit_y": (1 << 16) - 1,
            "block_dim_limit_z": (1 << 16) - 1,
            "shared_memory_per_block": 48 << 10,
            "shared_memory_per_block_optin": (self.shared_memory_kib - self.reserved_kib) << 10,
            "shared_memory_per_core": self.shared_memory_kib << 10,
            "core_count": self.cores,
            "fpus_per_core": self.fpus_per_core,
            "clock_rate_ghz": self.clock_ghz,
            "l2_cache_size": self.l2_mib << 20,
            "memory_bandwidth": self.bytes_per_second,
            "device_memory_size": self.memory_gib << 30,
            "cuda_compute_capability": "{{major: {} minor: {}}}".format(*divmod(round(10 * self.capability), 10)),
        }
        device = " ".join(f"{name}: {value}" for name, value in limits.items())
        return (
            f'platform_name: "CUDA" device_description_str: "{self.product}" gpu_device_info {{{device}}} '
            "runtime_version {major: 12 minor: 9} dnn_version_info {major: 9 minor: 7}"
        )


GPUS = {
    "h100": Gpu("NVIDIA H100 80GB HBM3", 9, 132, 128, 228, 50, 1.98, 3_352_320_000_000, 79),
    "a100": Gpu("NVIDIA A100-SXM4-80GB", 8, 108, 64, 164, 40, 1.41, 2_039_040_000_000, 79),
    "t4": Gpu("Tesla T4", 7.5, 40, 64, 64, 4, 1.59, 320_064_000_000, 14, 1024, 0),
}


def has_cuda_plugin() -> bool:
    return bool(plugin.installed())


def require_cuda_plugin(target: str) -> None:
    fault = plugin.mismatch(jaxlib.__version__) if has_cuda_plugin() else "it is not installed"
    if fault:
        command = plugin.install_command(runs_on_gpu=target == "gpu")
        raise HlotoolError(f"target {target} needs JAX's CUDA plugin, and {fault}. Run:\n  {command}")


def compile_only_devices(target: str, count: int) -> list[Any]:
    require_cuda_plugin(target)
    try:
        description = GPUS[target].description()
        topology = topologies.get_topology_desc(platform="cuda", target_config=description, topology=f"1x1x{count}")
    except RuntimeError as error:
        raise HlotoolError(f"the CUDA plugin cannot compile for {target}: {first_line(error)}") from None
    return list(topology.devices)
