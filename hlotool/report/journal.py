"""Keeps a report of every program that a process compiles. It imports JAX only once there is one."""

import os
import threading
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from hlotool import fallback
from hlotool.errors import HlotoolError
from hlotool.files import writing

if TYPE_CHECKING:
    from hlotool.pipeline import Outcome
    from hlotool.report.listing import Entry
    from hlotool.xla.request import Request

_open: list["Journal"] = []


class Journal:
    def __init__(self, path: Path, is_wanted_empty: bool = True) -> None:
        self._path, self._process = path, os.getpid()
        self._entries: list[Entry] = []
        self._lock = threading.Lock()
        self._has_warned = False
        self._is_wanted_empty = is_wanted_empty
        _open.append(self)

    def add(self, entry: "Entry") -> None:
        """A job may be killed, so the file is also written after each program that was worth trying."""
        self._entries.append(entry)
        if entry.findings:
            self._write()

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
            if self._entries or self._is_wanted_empty:
                self._write()

    def _write(self) -> None:
        if os.getpid() != self._process:
            return  # a fork has a copy of the entries, but the file is its parent's
        try:
            from hlotool.report import listing

            with self._lock:
                text = listing.render(list(self._entries), self._path.suffix.lower())
                with writing.replacing(self._path) as file:
                    file.write(text.encode(errors="replace"))
        except HlotoolError as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(f"hlotool: {error}", RuntimeWarning, 2)


def is_kept() -> bool:
    return bool(_open)


def add(request: "Request", outcome: "Outcome | None", why_untried: str, seconds: float) -> None:
    try:
        if journals := list(_open):
            from hlotool.report import entries

            entry = entries.entry_of(request, outcome, why_untried, seconds)
            for journal in journals:
                journal.add(entry)
    except Warning:
        raise
    except Exception as error:
        fallback.tell(fallback.reason_for("reporting", error), error, "The report lacks programs.")
