"""What the user chose for a benchmark run."""

from dataclasses import dataclass, field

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
    options: dict[str, bool] = field(default_factory=lambda: {"exact": False, "overlap": False})  # of hlotool.jit

    @property
    def chosen(self) -> Settings:
        return Settings(self.options["exact"], self.options["overlap"])
