"""What the user chose, from arguments and from the environment."""

import os
from dataclasses import dataclass
from pathlib import Path

DEFAULT_BUDGET = 60.0  # seconds
LEAVE = "none"  # the tactic that every site has
SCHEDULE = "schedule"  # starts the key of a kernel's site, whose tactic may be any setting of its knobs
PROGRAM = "program"  # the site that holds all others


@dataclass(frozen=True)
class Settings:
    exact: bool = False
    overlap: bool = False
    tune: bool = False
    budget: float = DEFAULT_BUDGET
    tactics: Path | None = None
    strict_tactics: bool = False
    cache: bool = True
    cache_dir: Path | None = None
    verify: bool = False
    kernels: bool | None = None  # None uses them where they win
    only: frozenset[str] | None = None  # the rewrites that may fire, if not all

    @property
    def insists(self) -> bool:
        """Whether the user has asked for certain rewrites, which no estimate and no clock may overrule."""
        return bool(self.kernels or self.overlap or self.only)

    def __post_init__(self) -> None:
        if self.strict_tactics and self.tactics is None:
            raise ValueError("strict_tactics needs a tactic file: pass tactics=")
        if self.kernels and self.exact:
            raise ValueError("generated kernels reorder arithmetic, so exact=True rules out kernels=True")
        if not self.budget > 0:
            raise ValueError(f"tune_budget must be a positive number of seconds, not {self.budget!r}")


def absolute(path: str | os.PathLike[str] | None) -> Path | None:
    """The program may change its working folder later."""
    return None if path is None else Path(path).expanduser().absolute()


def is_set(variable: str, default: bool = False) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    return value not in ("0", "false", "no", "off") if value else default
