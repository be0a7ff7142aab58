"""Lets the processes of one `jax.distributed` job agree, through its key-value store."""

import json
import time
from dataclasses import dataclass
from typing import Any

import jax

from hlotool.errors import HlotoolError
from hlotool.xla import private
from hlotool.xla.seams import Seam
from hlotool.xla.targets import Target

_PATIENCE_SECONDS = 1800
_POLL_SECONDS = 0.02


@dataclass
class Peers:
    """The processes that run one program. Values are JSON."""

    topic: str
    processes: tuple[int, ...]
    _step: int = 0

    @staticmethod
    def of(target: Target, topic: str) -> "Peers":
        processes = tuple(sorted({device.process_index for device in target.devices}))
        in_job = target.spans_hosts and target.is_attached and _client() is not None
        ids = "-".join(map(str, processes))
        return Peers(f"hlotool/{topic}/{ids}", processes if in_job else (0,))

    @property
    def are_several(self) -> bool:
        return len(self.processes) > 1

    @property
    def is_first(self) -> bool:
        return not self.are_several or jax.process_index() == self.processes[0]

    def decision(self) -> Any:
        """None until some process has proposed one."""
        return self._read("decision") if self.are_several else None

    def propose(self, value: Any) -> Any:
        """The first proposal stands. Nobody waits, so a process may also compile a program alone."""
        if not self.are_several:
            return value
        self._write("decision", value)
        return self.decision()

    def meet(self) -> Any:
        """Waits until all processes are here, or one that need not come has proposed. Returns that decision."""
        if self.are_several:
            self._write(f"here/{jax.process_index()}", True)
            everyone = [f"here/{process}" for process in self.processes]
            _wait(lambda: self.decision() is not None or all(map(self._read, everyone)))
        return self.decision()

    def gather(self, value: Any) -> list[Any]:
        """Every process must call this as often as the others."""
        if not self.are_several:
            return [value]
        self._step += 1
        self._write(f"{self._step}/{jax.process_index()}", [value])
        names = [f"{self._step}/{process}" for process in self.processes]
        _wait(lambda: all(map(self._read, names)))
        return [self._read(name)[0] for name in names]

    def _write(self, name: str, value: Any) -> None:
        try:
            _client().key_value_set(f"{self.topic}/{name}", json.dumps(value))
        except RuntimeError as error:
            if "ALREADY_EXISTS" not in str(error):
                raise

    def _read(self, name: str) -> Any:
        try:
            return json.loads(_client().key_value_try_get(f"{self.topic}/{name}"))
        except RuntimeError as error:
            if "NOT_FOUND" not in str(error):
                raise
            return None


def _client() -> Any:
    return private.JOB_STATE.get().client


def _probe() -> None:
    if (client := _client()) is not None:
        _ = client.key_value_set, client.key_value_try_get


SEAM = Seam("agreeing between hosts", "Programs that span hosts run as under jax.jit.", _probe)


def _wait(is_done: Any) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise HlotoolError("tuning needs every process of the job, and some never reached this program")
        time.sleep(_POLL_SECONDS)
