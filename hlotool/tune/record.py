"""All that is needed to build one program the same way again."""

from dataclasses import asdict, dataclass, field
from typing import Any

from hlotool.settings import LEAVE, PROGRAM


@dataclass(frozen=True)
class Pin:
    """Only `tactic` steers a build. The rest is for whoever edits it."""

    tactic: str
    name: str = ""
    choices: tuple[str, ...] = ()
    costs: dict[str, float] = field(default_factory=dict)  # of the whole program, by tactic
    timed: bool = False  # then costs are seconds, else counted


@dataclass(frozen=True)
class Record:
    name: str
    cache_bytes: int  # that tiles were cut for, so that every host finds the same sites; 0 for none
    sites: dict[str, Pin]

    @property
    def pins(self) -> dict[str, str]:
        return {key: pin.tactic for key, pin in self.sites.items()}

    @property
    def recipe(self) -> list[Any]:
        """What steers a build, as JSON."""
        return [] if self.pins.get(PROGRAM) == LEAVE else [self.cache_bytes, self.pins]

    def builds_like(self, other: "Record") -> bool:
        return self.recipe == other.recipe

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Record":
        sites = {key: Pin(**{**pin, "choices": tuple(pin["choices"])}) for key, pin in fields["sites"].items()}
        return Record(fields["name"], fields["cache_bytes"], sites)
