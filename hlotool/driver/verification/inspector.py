"""Admits generated kernels only once they have given XLA's results on the device, and gives their timed costs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hlotool
from hlotool import fallback
from hlotool.driver.verification import memory
from hlotool.driver.verification.attempts import MOST_FAULTS, Attempts
from hlotool.errors import Declined, HlotoolError, first_line
from hlotool.kernels.description import Kernel
from hlotool.settings import is_set
from hlotool.target import Target
from hlotool.xla.devices import targets
from hlotool.xla.devices.peers import Peers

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
    folder: Path | None = None  # in which attempts are recorded

    @staticmethod
    def of(target: Target, peers: Peers, folder: Path | None = None) -> "Inspector | None":
        return (
            Inspector(target.local_devices[0], peers, folder)
            if target.is_checked and checks_on_device(target)
            else None
        )

    def costs(self, kernels: Sequence[Kernel] | None) -> dict[str, float]:
        """For each byte, by the kernel's name. A host whose build has failed passes None.

        Raises `Declined` if one cannot be checked, and an error if one fails.
        """
        own: dict[str, Any] = {"declined": "a host could not build them"}
        try:
            if kernels is not None:
                own = {"costs": {kernel.name: self._cost(kernel) for kernel in kernels if kernel.computes}}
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
        from hlotool.xla.custom_calls import kernel_trial  # few builds need it

        buffers = sum(x.bytes for number, x in enumerate(kernel.arrays) if number not in dict(kernel.binding.aliases))
        if (free := memory.free_on(self.device)) is not None and free < _SPARE * (
            buffers + 3 * kernel_trial.TIMED_BYTES
        ):
            raise Declined(_NO_MEMORY)
        with self._attempt(kernel):
            finding = kernel_trial.tried(kernel, self.device)
        if not finding.is_right:
            raise HlotoolError(f"the kernel for {kernel} is off by {finding.error:.1e} on the device")
        return finding.cost

    def _attempt(self, kernel: Kernel) -> AbstractContextManager[None]:
        if self.folder is None:
            return nullcontext()
        makers = f"{self.device.device_kind} {self.device.client.platform_version} {hlotool.__version__}"
        attempts = Attempts(self.folder, f"{kernel.name} {makers}")
        if attempts.faults() >= MOST_FAULTS:
            reason = f"the kernel for {kernel} has crashed {MOST_FAULTS} processes on this kind of device"
            fallback.warn(reason, "Its program runs without kernels. To try again, run: hlotool cache clear")
            raise Declined(reason)
        return attempts.recorded()
