"""Counts the calls of chosen executables, for the report of a whole run.

JAX's C++ dispatch tells nobody of a call. So a program is counted by keeping its calls in Python, which is slower.
"""

from dataclasses import dataclass
from typing import Any


@dataclass
class Tally:
    most: int | None  # calls, after which the program goes back to C++
    calls: int = 0

    @property
    def is_cut_short(self) -> bool:
        return self.most is not None and self.calls >= self.most

    def stop(self) -> None:
        for key, (_, other) in list(_running.items()):
            if other is self:
                _running.pop(key, None)


_running: dict[int, tuple[Any, Tally]] = {}  # holds each executable, so that no other gets its id


def start(executable: Any, most: int | None) -> Tally:
    _running[id(executable)] = executable, (tally := Tally(most))
    return tally


def counted(ran: Any) -> Any:
    """Takes what JAX's uncached dispatch gives. Without the compiled program in it, the next call comes there too."""
    if not _running or not (isinstance(ran, tuple) and len(ran) > 1):
        return ran
    if (found := _running.get(id(getattr(ran[1], "xla_executable", None)))) is None:
        return ran
    found[1].calls += 1
    if found[1].is_cut_short:
        found[1].stop()
        return ran
    return ran[0], None, *ran[2:]
