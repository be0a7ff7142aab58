"""All that differs by machine: its devices, how XLA treats them, the sizes worth rewriting, and what work costs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

_USUAL_L2_BYTES = 1 << 20
_FORKED_TILE = 4
_OUTER_CACHE = 4  # times the cache that tiles aim for


@dataclass(frozen=True)
class Costs:
    """Each is the number of bytes that could be streamed from memory in the same time."""

    bytes_per_second: float = 1e10  # roughly, to tell long runs from short ones
    kernel: float = 0
    collective: float = 0
    first_collective: float = 0  # the first run of each collective; a loop's later trips cost `collective`
    wire_byte: float = 1
    cached_byte: float = 1
    scratch_byte: float = 0
    flop: float = 0
    fused_byte: float = 0  # that an op inside one of XLA's loops computes
    long_fft: float = 0  # further passes of XLA's FFT, for each cache that its row outgrows
    lone_fft: float = 0  # likewise, if it has too few rows for its vectors
    generated_byte: float = 1  # that a generated kernel moves, where XLA's FFT costs 1
    cached_generated_byte: float = 1  # as a share of that. Its arithmetic remains
    reordering: float = 0.9  # of the cost of storing as it loads, which may work in place, that a kernel must beat


@dataclass(frozen=True)
class Target:
    """The defaults describe a machine that needs none of the machine-specific passes."""

    devices: tuple[Any, ...] = ()
    platform: str = ""
    is_known: bool = True  # else it gets no rewrites
    costs: Costs = field(default_factory=Costs)

    cache_bytes: int | None = None  # that one device's tiles should fit; None where tiling is not known to pay
    line_bytes: int = 64
    merged_bytes: int = 0  # up to here, copying an exchange twice more costs less than launching it
    smallest_loop_bytes: int = 1 << 12  # of an array worth unrolling or hoisting for
    smallest_fused_sum: int | None = None  # bytes; None where XLA fuses sums of complex data itself
    smallest_respelled_bytes: int | None = None  # of an array whose copies and arithmetic are worth respelling
    product_speedup: float | None = None  # FLOPs of a matrix product in the time of one of XLA's FFT
    longest_short_axis: int | None = None  # None where XLA's loops over a short last axis lose nothing
    smallest_kernel_bytes: int | None = None  # of an FFT worth a generated kernel; None where there are none
    smallest_stencil_bytes: int | None = None  # of a grid worth one
    shared_bytes: int = 0  # that a block of a generated kernel may use
    architecture: str = ""  # of a GPU, as ptxas names it
    shared_pack_peers: int | None = None  # the fewest; None where XLA does not compile a pack kernel for each peer
    scratch_slack: int | None = None  # bytes that a rewrite may add; None where scratch is not scarce

    convolves_slowly: bool = False  # with few channels, XLA runs under a GFLOP/s
    fuses_beside_kernels: bool = False  # XLA's loops between FFT kernels are worth replacing too
    stores_shifts: bool = False  # XLA makes a pass over memory for each shift of a stencil
    recomputes_broadcasts: bool = False  # XLA evaluates a broadcast's producer for each element, and that shows
    transposes_for_convolutions: bool = False  # XLA copies their arrays so that the features come last
    multiplies_inserted_zeros: bool = False  # in a transposed convolution. cuDNN skips them
    overlaps_exchanges: bool = False  # they run beside compute
    copies_between_devices: bool = False  # XLA can exchange without its library of collectives
    weighs_later_orders: bool = False  # a kernel's cost depends on the order that it loads, even if it stores in that
    scales_inverse_fft: bool = False  # in a pass over memory of its own
    reads_edge_bins: bool = False  # its inverse real FFT may read imaginary parts that NumPy ignores
    exchanges_one_buffer: bool = False  # else one for each peer
    picks_payload_layouts: bool = False  # XLA may transpose around an exchange of more than two axes
    has_known_miscompiles: bool = False  # those that `xla.hlo.defects` finds
    has_own_memory: bool = False
    is_checked: bool = (
        False  # its costs are estimates, so kernels are tried on the device first, and plans even on noise
    )
    autotunes: bool = False  # XLA times kernels while it compiles, on all hosts together

    @staticmethod
    def of(devices: Sequence[Any]) -> "Target":
        platform = _platform(devices[0])
        unknown = Target(platform=platform, is_known=False, has_own_memory=True)
        target = replace({"cpu": CPU, "gpu": GPU}.get(platform, unknown), devices=tuple(devices))
        # Hosts with unequal caches would deadlock on different plans, and each tile would pay the network's latency.
        if platform == "cpu" and not target.spans_hosts:
            return replace(target, cache_bytes=_tile_cache_bytes(len(devices)))
        return _for_generation(target) if platform == "gpu" else target

    @property
    def has_cache(self) -> bool:
        return bool(self.cache_bytes)

    def cost_of_byte(self, buffer: int) -> float:
        """In an array of that many bytes."""
        if buffer <= (cache_bytes := self.cache_bytes or 0):
            return self.costs.cached_byte
        return (1 + self.costs.cached_byte) / 2 if buffer <= _OUTER_CACHE * cache_bytes else 1.0

    def is_worth_respelling(self, *sizes: int) -> bool:
        return self.smallest_respelled_bytes is not None and max(sizes) >= self.smallest_respelled_bytes

    @property
    def spans_hosts(self) -> bool:
        return len({device.process_index for device in self.devices}) > 1

    @property
    def local_devices(self) -> list[Any]:
        return [device for device in self.devices if device.process_index == device.client.process_index()]

    @property
    def description(self) -> str:
        return f"{len(self.devices)} × {self.devices[0].device_kind}"


CPU = Target(
    platform="cpu",
    costs=Costs(
        kernel=1 << 11,  # timed in loops: 1.5 to 1.8 KiB
        collective=1 << 19,  # timed in loops: 330 KiB on 2 devices, 740 KiB on 8
        # A small gathered FFT wastes mostly arithmetic, whose saving is not credited. A full charge would keep it.
        first_collective=1 << 16,
        wire_byte=2,  # a copy
        cached_byte=0.25,
        scratch_byte=2,  # scratch is mapped afresh on each call, page by page
        flop=0.25,  # estimated: 10 GB/s and 40 GFLOP/s for one core
        fused_byte=0.05,  # timed: 0.02 to 0.07 ns for an element
        long_fft=1,  # timed
        lone_fft=2,  # timed
        generated_byte=0.5,  # timed: 0.3 on one core, and more when all cores share the memory
        cached_generated_byte=0.32,  # timed
    ),
    merged_bytes=16 << 10,
    smallest_fused_sum=1 << 18,
    smallest_respelled_bytes=1 << 18,
    product_speedup=4,
    longest_short_axis=8,
    smallest_kernel_bytes=64 << 10,
    smallest_stencil_bytes=64 << 10,
    convolves_slowly=True,
    fuses_beside_kernels=True,
    stores_shifts=True,
    recomputes_broadcasts=True,
    transposes_for_convolutions=True,
    multiplies_inserted_zeros=True,
    shared_pack_peers=8,
    has_known_miscompiles=True,
)

# From an H100's data sheet, not timed: memory bandwidth over NVLink's, and over its float32 FLOP/s.
GPU = Target(
    platform="gpu",
    costs=Costs(
        bytes_per_second=2e12,
        kernel=1 << 22,
        collective=1 << 22,
        first_collective=1 << 22,
        wire_byte=7,
        flop=0.05,
        long_fft=0.5,
        reordering=0.97,
    ),
    merged_bytes=512 << 10,
    smallest_respelled_bytes=4 << 20,
    smallest_kernel_bytes=64 << 10,  # small kernels save launches, and the race tells whether that pays
    smallest_stencil_bytes=1 << 20,
    shared_bytes=163 << 10,  # an A100's
    architecture="sm_80",
    scratch_slack=1 << 20,  # for alignment and loop counters
    overlaps_exchanges=True,
    copies_between_devices=True,
    weighs_later_orders=True,
    scales_inverse_fft=True,
    reads_edge_bins=True,
    exchanges_one_buffer=True,
    picks_payload_layouts=True,
    has_own_memory=True,
    is_checked=True,
    autotunes=True,
)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _platform(device: Any) -> str:
    """Only CUDA is "gpu". JAX calls other GPUs that too, and works around faults of their FFT libraries."""
    if device.platform not in ("gpu", "cuda"):
        return device.platform
    maker = f"{device.platform} {device.client.platform_version} {device.device_kind}".lower()
    is_nvidia = any(word in maker for word in ("cuda", "nvidia", "tesla"))
    return "rocm" if "rocm" in maker else "gpu" if is_nvidia else "another GPU"


def _for_generation(gpu: Target) -> Target:
    """Those before the T4 get no kernels. Those for desktops, and any that is not known, have less shared memory."""
    capability = min(float(getattr(device, "compute_capability", 0)) for device in gpu.devices)
    gpu = replace(gpu, architecture=f"sm_{round(10 * capability)}", copies_between_devices=not gpu.spans_hosts)
    if capability < 8:
        return replace(gpu, smallest_kernel_bytes=None) if capability < 7.5 else replace(gpu, shared_bytes=64 << 10)
    return gpu if capability == 8 or 9 <= capability < 12 else replace(gpu, shared_bytes=99 << 10)


def _tile_cache_bytes(devices: int) -> int:
    own = cores() // devices
    # A device with several cores forks and joins in every kernel, which takes larger tiles to pay for.
    return l2_bytes() * (_FORKED_TILE * own if own > 1 else 1)


@cache
def l2_bytes() -> int:
    for level in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            if int((level / "level").read_text()) == 2:
                return int((level / "size").read_text().strip().removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return _USUAL_L2_BYTES
