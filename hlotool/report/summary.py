"""What `hlotool optimize` prints: the verdict, what fired, and the counts before and after."""

from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from hlotool.pipeline import Outcome
from hlotool.report.units import format_bytes, format_ratio
from hlotool.rewrite.log import Event

_MOST_EVENTS = 20
_CPU_NOTE = "Tiles make more kernels and touch more bytes, but in cache. The cost weighs that."


def summary(outcome: Outcome) -> RenderableType:
    return Group(*_parts(outcome))


def _parts(outcome: Outcome) -> Iterator[RenderableType]:
    target = outcome.chosen.target.description
    if outcome.is_rewritten:
        yield Text(f"Rewritten for {target}.", "bold")
        yield from _events("Fired", outcome.chosen.log.fired)
    elif outcome.lost or outcome.declined or outcome.failure:
        yield Text(f"Left as it is for {target}: no rewrite beats it.", "bold")
    else:
        yield Text(f"Left as it is for {target}: no rewrite applies.", "bold")
    yield from _events("Declined", outcome.declined)
    if outcome.lost:
        yield Text("Not chosen:")
        yield from (Text(f"  {plan}: {reason}") for plan, reason in outcome.lost)
    yield _counts(outcome)
    yield Text("Per device. Counted from the compiled programs, not timed.", "dim")
    if outcome.chosen.traffic.kernels > outcome.original.traffic.kernels and outcome.chosen.target.platform == "cpu":
        yield Text(_CPU_NOTE, "dim")


def _events(title: str, events: list[Event]) -> Iterator[Text]:
    counted = list(Counter(events).items())
    if counted:
        yield Text(f"{title}:")
    for event, count in counted[:_MOST_EVENTS]:
        line = Text(f"  {event.rewrite}: {event.text}" + (f" (×{count})" if count > 1 else ""))
        yield line.append(f"  {event.source}", "dim") if event.source else line
    if len(counted) > _MOST_EVENTS:
        yield Text(f"  and {len(counted) - _MOST_EVENTS} more")


def _counts(outcome: Outcome) -> Table:
    table = Table("", box=box.SIMPLE_HEAD)
    for heading in ("before", "after", "ratio"):
        table.add_column(heading, justify="right")
    before, after = outcome.original.traffic, outcome.chosen.traffic
    for label, old, new, show in (
        ("kernels", before.kernels, after.kernels, str),
        ("collectives", before.collectives, after.collectives, str),
        ("memory bytes", before.memory, after.memory, format_bytes),
        ("wire bytes", before.wire, after.wire, format_bytes),
        ("scratch", before.scratch, after.scratch, format_bytes),
    ):
        table.add_row(label, show(old), show(new), format_ratio(new, old))
    table.add_row("cost", "", "", format_ratio(outcome.chosen.cost, outcome.original.cost))
    return table
