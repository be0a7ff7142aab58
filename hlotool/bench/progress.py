"""Progress on stderr. It starts no thread, which would disturb the timings."""

import sys
from dataclasses import dataclass

_CLEAR_LINE = "\r\x1b[K"


@dataclass(frozen=True)
class Progress:
    subject: str

    def step(self, text: str) -> None:
        if sys.stderr.isatty():
            self.tick(text)
        else:
            print(f"{self.subject}: {text}", file=sys.stderr, flush=True)

    def tick(self, text: str) -> None:
        """Too small a step for a log."""
        if sys.stderr.isatty():
            print(f"{_CLEAR_LINE}{self.subject}: {text}", end="", file=sys.stderr, flush=True)


def clear() -> None:
    if sys.stderr.isatty():
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
