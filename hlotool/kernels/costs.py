"""What a kernel's way through memory costs on a target."""

from hlotool.kernels import lanes
from hlotool.kernels.description import Kernel
from hlotool.kernels.gpu.schedule import schedule
from hlotool.target import Target


def kernel_cost(kernel: Kernel, target: Target) -> float:
    """The time for each element, where 1 is a kernel that reads and writes as the machine likes best."""
    if not kernel.sweeps:
        return 0
    if target.shared_bytes:
        return schedule(kernel, target.shared_bytes).cost
    return lanes.cost(kernel, lanes.lane_axis(kernel))
