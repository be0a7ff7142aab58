"""Lets the processes of one `jax.distributed` job agree, through its key-value store."""

import json
import logging
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from hlotool.errors import CacheWarning, Declined, HlotoolError, first_line
from hlotool.target import Target
from hlotool.xla.devices import targets
from hlotool.xla.internals import private
from hlotool.xla.internals.seams import Seam

_PATIENCE_SECONDS = 1800  # for a step that cannot go on without the others
_LOADING_PATIENCE_SECONDS = 60
_QUIET_SECONDS, _POLL_SECONDS = 20, 0.02
_WAITING = (
    "hlotool: process %d has waited %d s for %s, and waits on. Every process of a job must use hlotool for a program "
    "that spans hosts: start each with `hlotool run`, or have each call hlotool.enable() or use hlotool.jit."
)

_log = logging.getLogger("hlotool")

_gathers: Counter[str] = Counter()  # by topic


@dataclass(frozen=True)
class Start:
    """How all hosts begin a program. A loaded executable may hang against a compiled one, and on GPUs compiling is
    itself collective. So all load, or all compile the same modules."""

    loads: bool
    record: Any  # to follow, if any


@dataclass(frozen=True)
class Peers:
    """The processes that run one program. Values are JSON."""

    topic: str
    processes: tuple[int, ...]

    @staticmethod
    def of(target: Target, topic: str) -> "Peers":
        processes = tuple(sorted({device.process_index for device in target.devices}))
        in_job = target.spans_hosts and targets.is_attached(target) and _client() is not None
        ids = "-".join(map(str, processes))
        return Peers(f"hlotool/{topic}/{ids}", processes if in_job else (0,))

    @property
    def are_several(self) -> bool:
        return len(self.processes) > 1

    @property
    def is_first(self) -> bool:
        return not self.are_several or jax.process_index() == self.processes[0]

    def start(self, record: Any, loaded: Any = None) -> Start:
        """`loaded` names the plan of an executable that this process has loaded. The first answer stands for the job.

        Only a process that has loaded one waits, so one that has not may also compile a program alone.
        """
        if not self.are_several:
            return Start(loaded is not None, record)
        loads = False
        if loaded is not None:
            self._write(f"loaded/{jax.process_index()}", [loaded])
            if missing := self._wait("loaded", _LOADING_PATIENCE_SECONDS, unless=lambda: self._read("start")):
                warnings.warn(f"hlotool: {missing}, so all compile it in place of loading it.", CacheWarning, 2)
            loads = all(self._read(f"loaded/{process}") == [loaded] for process in self.processes)
        self._write("start", [loads, record])
        return Start(*self._read("start"))

    def decision(self) -> Any:
        """None until some process has proposed one."""
        return self._read("decision") if self.are_several else None

    def propose(self, value: Any) -> Any:
        """The first proposal stands. Nobody waits."""
        if not self.are_several:
            return value
        self._write("decision", value)
        return self.decision()

    def meet(self, seconds: float = _PATIENCE_SECONDS) -> bool:
        """Whether all processes have come here, unless one that need not come has proposed. All get one answer."""
        if not self.are_several:
            return True
        if self.decision():
            return False
        self._write(f"here/{jax.process_index()}", True)
        self._wait("here", seconds, unless=lambda: self.decision() or self._read("met") is not None)
        self._write("met", all(self._read(f"here/{process}") for process in self.processes))
        return self._read("met")

    def gather(self, value: Any) -> list[Any]:
        """Every process must call this as often as the others."""
        if not self.are_several:
            return [value]
        _gathers[self.topic] += 1
        step = str(_gathers[self.topic])
        self._write(f"{step}/{jax.process_index()}", [value])
        if missing := self._wait(step, _PATIENCE_SECONDS):
            raise HlotoolError(f"{missing}. Every process of the job must build it, with the same arguments.")
        return [self._read(f"{step}/{process}")[0] for process in self.processes]

    def each(self, step: Callable[[], Any]) -> list[Any]:
        """Gathers what a step gives. If it fails on any process, all raise `Declined`, so none is left waiting."""
        try:
            own = [step(), None]
        except Exception as error:
            own = [None, f"{type(error).__name__}: {first_line(error)}"]
        found = self.gather(own)
        if failure := next((failure for _, failure in found if failure), None):
            raise Declined(f"a step failed with {failure}")
        return [value for value, _ in found]

    def _wait(self, step: str, seconds: float, unless: Callable[[], object] = lambda: None) -> str | None:
        """Until every process has written the step. Says who has not, if the time runs out."""
        start, missing, has_warned = time.monotonic(), list(self.processes), False
        while (missing := [each for each in missing if self._read(f"{step}/{each}") is None]) and not unless():
            names = f"{'process' if len(missing) == 1 else 'processes'} {', '.join(map(str, missing))}"
            if (waited := time.monotonic() - start) > seconds:
                return f"{names} did not reach this program within {seconds:g} s"
            if waited > _QUIET_SECONDS and not has_warned:
                has_warned = True
                _log.warning(_WAITING, jax.process_index(), _QUIET_SECONDS, names)
            time.sleep(min(_POLL_SECONDS, 0.001 + waited / 10))
        return None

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


ALONE = Peers("", (0,))


def _client() -> Any:
    return private.JOB_STATE.get().client


def _probe() -> None:
    if (client := _client()) is not None:
        _ = client.key_value_set, client.key_value_try_get


SEAM = Seam("agreeing between hosts", "Programs that span hosts run as under jax.jit.", _probe)
