"""What the user chose for a benchmark run."""

from dataclasses import dataclass, field

from hlotool.rewrite.plan import Options


@dataclass(frozen=True)
class Settings:
    target: str | None = None
    size: int | None = None
    runs: int | None = None  # None leaves it to each benchmark
    share: bool = False
    tune: bool = False
    tune_budget: float = 10.0
    peer: bool = True
    layers: int = 24
    options: Options = field(default_factory=Options)
