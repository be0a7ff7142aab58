"""What hlotool saved or cost one program over a whole run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hlotool.report.model import ESTIMATED, TIMED

if TYPE_CHECKING:
    from hlotool.driver.outcome import Outcome
    from hlotool.xla.intercepting.tally import Tally

# Counting adds a fraction of a millisecond to a call, which a short program would feel over a long run.
_SHORT_SECONDS, _MOST_SHORT_CALLS = 5e-3, 1000


@dataclass
class Balance:
    overhead: float = 0  # seconds of compiling, beyond what XLA took for the original
    per_call: float = 0  # seconds saved
    basis: str = ""  # of that
    most_calls: int | None = None  # that are worth counting
    tally: "Tally | None" = None

    @staticmethod
    def of(outcome: "Outcome", seconds: float) -> "Balance":
        """`seconds` is the whole of its compilation."""
        overhead, race, original = max(seconds - outcome.original_seconds, 0), outcome.race, outcome.original
        if not outcome.is_rewritten:
            return Balance(overhead)
        before, after = (x.cost / original.target.costs.bytes_per_second for x in (original, outcome.chosen))
        basis = ESTIMATED
        if race and race.seconds and race.was_shortened:
            after = before * race.seconds[1] / race.seconds[0]
        elif race and race.seconds:
            (before, after), basis = race.seconds, TIMED
        return Balance(overhead, before - after, basis, _MOST_SHORT_CALLS if after < _SHORT_SECONDS else None)

    def stop_counting(self) -> None:
        if self.tally:
            self.tally.stop()

    @property
    def calls(self) -> int | None:
        """None if none was seen: those of a function that was compiled ahead of time never are."""
        return (self.tally and self.tally.calls) or None

    @property
    def is_cut_short(self) -> bool:
        return bool(self.tally and self.tally.is_cut_short)

    @property
    def saved(self) -> float | None:
        return self.calls and self.calls * self.per_call

    @property
    def net(self) -> float:
        return (self.saved or 0) - self.overhead
