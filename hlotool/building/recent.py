"""Keeps the outcomes of one function's latest builds in memory, so that its reports compile nothing."""

import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hlotool.building.program import Program
    from hlotool.driver.outcome import Outcome

_MOST_OUTCOMES = 8
_MOST_BYTES = 64 << 20


class Recent:
    """Holds them as bytes, which keep neither an executable nor the function alive."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[bytes, bool]] = {}  # oldest first, with whether the disk may have it too
        self._lock = threading.Lock()

    def add(self, program: "Program", built: "Outcome") -> None:
        from hlotool.building import outcome  # it is slow to import

        if (payload := outcome.dumped(built)) is None or len(payload) > _MOST_BYTES:
            return
        key, entry = _key(program), (payload, program.is_repeatable(built))
        with self._lock:
            self._kept.pop(key, None)
            self._kept[key] = entry
            while len(self._kept) > _MOST_OUTCOMES or sum(len(x) for x, _ in self._kept.values()) > _MOST_BYTES:
                del self._kept[next(iter(self._kept))]

    def find(self, program: "Program") -> "Outcome | None":
        """What a report has asked for goes to the disk too, since the next process will only load its executable."""
        from hlotool.building import outcome
        from hlotool.building.fingerprint import Fingerprint

        if (entry := self._kept.get(_key(program))) is None:
            return None
        payload, is_repeatable = entry
        found = outcome.restored(payload, program)
        if is_repeatable and not program.target.spans_hosts:
            outcome.save(Fingerprint(program), found)
        return found

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()


def _key(program: "Program") -> Hashable:
    return program.digest, tuple(program.target.devices), repr(sorted(program.plain_compiler.options.items()))
