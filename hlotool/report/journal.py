"""Keeps a report of every program that a process compiles. It imports JAX only once there is one."""

import os
import threading
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlotool import fallback, writing
from hlotool.errors import HlotoolError

if TYPE_CHECKING:
    from hlotool.driver.outcome import Outcome
    from hlotool.report.listing import Compilation
    from hlotool.xla.intercepting.request import Request

_open: list["Journal"] = []


class Journal:
    """Collects the entries of one report. A child process writes a file of its own, if it compiles anything."""

    def __init__(self, path: Path, is_child: bool = False) -> None:
        self._asked = path
        self._begin(is_child)
        _open.append(self)

    def add(self, entry: "Compilation") -> None:
        """A job may be killed, so the file is also written after each program that was worth trying."""
        self._entries.append(entry)
        if entry.findings or self._is_child:  # the workers of a pool end without running exit handlers
            self._write()

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
            if self._entries or not self._is_child:
                self._write()
            for entry in self._entries:
                if not any(entry is other for journal in _open for other in journal._entries):
                    entry.balance.stop_counting()

    def _begin(self, is_child: bool) -> None:
        self._is_child, self._has_warned = is_child, False
        self._path = self._asked.with_stem(f"{self._asked.stem}.{os.getpid()}") if is_child else self._asked
        self._entries: list[Compilation] = []
        self._lock = threading.Lock()

    def _write(self) -> None:
        try:
            from hlotool.report import listing

            with self._lock:
                text = listing.render(list(self._entries), self._path.suffix.lower())
                writing.write_text(self._path, text)
        except HlotoolError as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(f"hlotool: {error}", RuntimeWarning, 2)


def _after_fork() -> None:
    for journal in _open:
        journal._begin(is_child=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def is_kept() -> bool:
    return bool(_open)


def add(request: "Request", executable: Any, outcome: "Outcome | None", why_untried: str, seconds: float) -> None:
    try:
        if journals := list(_open):
            from hlotool.report import entries

            entry = entries.entry_of(request, executable, outcome, why_untried, seconds)
            for journal in journals:
                journal.add(entry)
    except Warning:
        raise
    except Exception as error:
        fallback.tell(fallback.reason_for("reporting", error), error, "The report lacks programs.")
