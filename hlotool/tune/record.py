"""All that is needed to build one program the same way again."""

from dataclasses import asdict, dataclass, field
from typing import Any

from hlotool.rewrite.common.log import slug
from hlotool.rewrite.passes import rewrite_names
from hlotool.settings import LEAVE, PROGRAM

# What a record knows that does not say. Its writer pinned any later rewrite that it used.
_FIRST_REWRITES = """
distributed-fft unroll merge-ffts real-ffts cancel-exchanges keep-padding cancel-shifts cancel-ffts linearity prune
shared-stages compose-exchanges split-fft fold-into-copies hoist merge-exchanges overlap tiling axis-order
fft-kernels blocked-unpack fuse-shifts unscaled-inverse-fft fuse-sum
"""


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
    knows: tuple[str, ...] | None = None  # the rewrites that its writer had, by their slugs

    @property
    def unknown(self) -> frozenset[str]:
        """The rewrites that stay off, so that it builds what it built."""
        known = {*(_FIRST_REWRITES.split() if self.knows is None else self.knows), *self.sites}
        return frozenset(name for name in rewrite_names() if slug(name) not in known)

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
        knows = fields.get("knows")
        return Record(fields["name"], fields["cache_bytes"], sites, None if knows is None else tuple(knows))
