"""What every benchmark is given: the machine, the user's settings, and a line of progress on stderr."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any

from hlotool.bench.measuring.machine import Machine
from hlotool.settings import Settings


@dataclass(frozen=True)
class BenchSettings:
    target: str | None = None
    size: int | None = None
    runs: int | None = None  # None leaves it to each benchmark
    share: bool = False
    tune: bool = False
    tune_budget: float = 10.0
    peer: bool = True
    layers: int = 24
    options: dict[str, Any] = field(default_factory=lambda: {"exact": False, "overlap": False})  # of hlotool.jit
    check: bool = False  # it adds a copy, and hlotool with kernels and without, as contenders

    @property
    def chosen(self) -> Settings:
        return Settings(**self.options)


@dataclass(frozen=True)
class Harness:
    """Progress is printed directly, because a spinner's thread would disturb the timings."""

    machine: Machine
    settings: BenchSettings
    subject: str

    def about(self, part: str) -> "Harness":
        return replace(self, subject=f"{self.subject}, {part}")

    def step(self, text: str) -> None:
        if not show_in_terminal(f"{self.subject}: {text}"):
            print(f"{self.subject}: {text}", file=sys.stderr, flush=True)


def show_in_terminal(text: str) -> bool:
    """Overwrites the line of progress. If stderr is a log, it writes nothing and returns False."""
    if is_terminal := sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
    return is_terminal
