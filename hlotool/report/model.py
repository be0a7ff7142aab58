"""What a report says, as plain data. Every format is made from this."""

from dataclasses import dataclass, field

from hlotool.report.diff.rows import Diff

COUNTED, TIMED, ESTIMATED = "counted", "timed", "estimated"
NOT_ASKED = "not counted, since that takes a compilation"

Times = dict[str, dict[str, float]]  # by source, and then by kind of op


@dataclass(frozen=True)
class Figure:
    key: str
    label: str
    unit: str  # "count", "bytes", "passes" or "cost"
    before: float | None
    after: float | None
    basis: str = COUNTED


@dataclass(frozen=True)
class Remark:
    subject: str  # a rewrite, a plan or a kind of waste
    text: str
    source: str = ""
    times: int = 1


@dataclass(frozen=True)
class Saving:
    """What the chosen program would cost without one rewrite, less what it costs. No figures if that is unknown."""

    rewrite: str
    note: str
    kernels: int | None = None
    collectives: int | None = None
    memory_bytes: int | None = None
    wire_bytes: int | None = None
    scratch_bytes: int | None = None
    cost_without: float | None = None  # over the chosen program's
    basis: str = COUNTED

    @property
    def is_nothing(self) -> bool:
        figures = (self.kernels, self.collectives, self.memory_bytes, self.wire_bytes, self.scratch_bytes)
        return figures == (0,) * len(figures) and self.cost_without == 1


@dataclass(frozen=True)
class Tactics:
    key: str
    name: str
    source: str
    chosen: str
    costs: dict[str, float | None]  # of the whole program; None for a tactic that was not tried
    basis: str

    @property
    def is_ranked(self) -> bool:
        return any(cost is not None for cost in self.costs.values())


@dataclass(frozen=True)
class Step:
    """One box in the picture of the data flow."""

    kind: str  # "edge" (an argument or the result), "fft", "collective", "move", "compute" or "control"
    label: str
    shape: str
    bytes: int
    inputs: tuple[int, ...]  # earlier steps
    depth: int = 0
    times: int = 1  # neighbours that are alike share a box
    source: str = ""


@dataclass(frozen=True)
class TimedLine:
    source: str  # empty for the ops that have none
    before: float  # seconds in one call
    after: float
    ops_before: list[str]  # their kinds, slowest first
    ops_after: list[str]
    basis: str = TIMED  # or estimated, if some of it is a counted share of a loop that was timed as a whole


@dataclass(frozen=True)
class Profile:
    before: float  # seconds for one call: the median, without the profiler
    after: float
    lines: list[TimedLine]  # slowest first
    inputs: str  # "arguments" or "random"
    basis: str = TIMED
    by_kind: Times = field(default_factory=dict)  # of the chosen program. No format shows it


@dataclass(frozen=True)
class LeftAlone:
    """Ops of the chosen program that no rewrite improved, all for one reason."""

    source: str  # of the slowest
    other_lines: int
    ops: list[str]
    share: float  # of the chosen program's time
    basis: str
    rewrite: str  # that could not be used, or empty
    reason: str
    next_step: str


@dataclass(frozen=True)
class Details:
    """The parts that take long to make, so that a summary goes without them."""

    diffs: dict[str, Diff] = field(default_factory=dict)  # by "stablehlo" and "hlo"
    flows: dict[str, list[Step]] = field(default_factory=dict)  # by "before" and "after"
    savings: list[Saving] = field(default_factory=list)


@dataclass(frozen=True)
class Findings:
    title: str
    target: str
    status: str  # "rewritten", "unchanged" or "uncompiled"; for a diff "same", "changed" or "uncompiled"
    verdict: str
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fired: list[Remark] = field(default_factory=list)
    declined: list[Remark] = field(default_factory=list)
    lost: list[Remark] = field(default_factory=list)
    hints: list[Remark] = field(default_factory=list)
    tactics: list[Tactics] = field(default_factory=list)
    profile: Profile | None = None
    left_alone: list[LeftAlone] = field(default_factory=list)
