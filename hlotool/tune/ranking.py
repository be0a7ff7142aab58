"""The ranked table of a record."""

from rich import box
from rich.table import Table
from rich.text import Text

from hlotool.tune.record import Pin, Record
from hlotool.units import format_bytes

_CAPTION = (
    "* is in use. A cost is a time, or the memory traffic that takes as long. "
    "It is that of the whole program, or for a schedule that of its kernel alone."
)


def ranked(program: str, record: Record) -> Table:
    title = Text(f"{record.name} ({program})")
    table = Table(title=title, caption=_CAPTION, title_justify="left", caption_justify="left", box=box.SIMPLE_HEAD)
    table.add_column("site", overflow="fold")
    table.add_column("tactic", no_wrap=True)
    for heading in ("cost", "ratio", "how"):
        table.add_column(heading, justify="right", no_wrap=True)
    for key, pin in record.sites.items():
        rows = sorted(dict.fromkeys([*pin.choices, pin.tactic]), key=lambda tactic: pin.costs.get(tactic, float("inf")))
        columns = zip(*(_row(pin, tactic) for tactic in rows), strict=True)
        table.add_row(Text(key).append(f"\n{pin.name}", "dim"), *(Text("\n".join(cells)) for cells in columns))
        table.add_section()
    return table


def _row(pin: Pin, tactic: str) -> tuple[str, ...]:
    label = f"{'*' if tactic == pin.tactic else ' '} {tactic}"
    if (cost := pin.costs.get(tactic)) is None:
        return label, "", "", "not tried"
    ratio = f"{cost / best:.2f}" if (best := min(pin.costs.values())) else ""
    shown, how = (f"{cost * 1e3:.4g} ms", "timed") if pin.timed else (format_bytes(cost), "counted")
    return label, shown, ratio, how
