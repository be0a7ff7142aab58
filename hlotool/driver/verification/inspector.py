"""Admits generated kernels only once they have given XLA's results on the device, and gives their timed costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hlotool.driver.verification import memory
from hlotool.errors import Declined, HlotoolError, first_line
from hlotool.kernels.description import Kernel
from hlotool.settings import is_set
from hlotool.target import Target
from hlotool.xla import targets
from hlotool.xla.peers import Peers

_SPARE = 1.2  # what is free may lie in pieces
_NO_MEMORY = "the device has too little free memory to check them. Pin them, or set HLOTOOL_DEVICE_CHECK=0"


def checks_on_device(target: Target) -> bool:
    is_wanted = is_set("HLOTOOL_DEVICE_CHECK", default=True)
    return is_wanted and targets.is_attached(target) and bool(target.local_devices)


@dataclass(frozen=True)
class Inspector:
    """Every host must ask it the same, and gets the same answer."""

    device: Any
    peers: Peers

    @staticmethod
    def of(target: Target, peers: Peers) -> "Inspector | None":
        return Inspector(target.local_devices[0], peers) if target.is_checked and checks_on_device(target) else None

    def costs(self, kernels: Sequence[Kernel] | None) -> dict[str, float]:
        """For each byte, by the kernel's name. A host whose build has failed passes None.

        Raises `Declined` if one cannot be checked, and an error if one fails.
        """
        own: dict[str, Any] = {"declined": "a host could not build them"}
        try:
            if kernels is not None:
                own = {"costs": {kernel.name: self._cost(kernel) for kernel in kernels if kernel.transforms}}
        except Declined as reason:
            own = {"declined": str(reason)}
        except Exception as error:  # the other hosts are waiting
            own = {"declined": _NO_MEMORY} if memory.ran_out(error) else {"failed": first_line(error)}
        found = self.peers.gather(own)
        for key, kind in (("failed", HlotoolError), ("declined", Declined)):
            if reasons := [each[key] for each in found if key in each]:
                raise kind(reasons[0])
        if any(each["costs"].keys() != own["costs"].keys() for each in found):
            raise Declined("the hosts have different kernels")
        return {name: max(each["costs"][name] for each in found) for name in own["costs"]}

    def _cost(self, kernel: Kernel) -> float:
        from hlotool.xla import kernel_trial  # few builds need it

        buffers = sum(load.bytes for load in kernel.loads) + kernel.store.bytes * (kernel.overwritten is None)
        if (free := memory.free_on(self.device)) is not None and free < _SPARE * (
            buffers + 3 * kernel_trial.TIMED_BYTES
        ):
            raise Declined(_NO_MEMORY)
        finding = kernel_trial.tried(kernel, self.device)
        if not finding.is_right:
            raise HlotoolError(f"the kernel for {kernel} differs from XLA's FFT by {finding.error:.1e} on the device")
        return finding.cost
