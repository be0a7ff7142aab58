"""Gains as one SVG: sorted bars on a log axis, which start at jax.jit's speed."""

import math
from collections.abc import Sequence
from importlib import resources
from statistics import median

import jinja2

from hlotool.bench.output.gains import Gain

_WIDTH, _LEFT, _RIGHT = 800, 290, 724  # of the picture, and the ends of the axis
_TOP, _PITCH, _HEADING = 62, 17, 30
_MOST_TICKS = 9


def svg_of(gains: Sequence[Gain]) -> str:
    speedups = [gain.speedup for gain in gains]
    least, most = math.log2(min(*speedups, 1)), math.log2(max(*speedups, 2))

    def x_of(speedup: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log2(speedup) - least) / (most - least), 1)

    suites, y = [], _TOP
    for suite in dict.fromkeys(gain.suite for gain in gains):
        members = sorted((gain for gain in gains if gain.suite == suite), key=lambda gain: -gain.speedup)
        bars = [
            {
                "name": gain.name,
                "y": y + _HEADING + index * _PITCH,
                "left": min(x_of(1), x_of(gain.speedup)),
                "right": max(x_of(1) + 1, x_of(gain.speedup)),
                "kind": "tie" if gain.is_tie else "gain" if gain.speedup >= 1 else "loss",
                "label": _times(gain.speedup) + (" (tie)" if gain.is_tie else ""),
            }
            for index, gain in enumerate(members)
        ]
        top, y = y + _HEADING, y + _HEADING + len(bars) * _PITCH
        suites.append({"name": suite, "summary": _summary(members), "top": top, "bottom": y, "bars": bars})
    stride = math.ceil((most - least) / _MOST_TICKS)
    powers = [power for power in range(math.ceil(least), math.floor(most) + 1) if power % stride == 0]
    machines = list(dict.fromkeys(gain.machine for gain in gains))
    return _template().render(
        width=_WIDTH,
        height=y + 34 + _PITCH * len(machines),
        left=_LEFT,
        axes=(_TOP - 4, y + 16),
        ticks=[(x_of(2.0**power), f"{2.0**power:g}×", power == 0) for power in powers],
        suites=suites,
        machines=[(y + 38 + _PITCH * index, machine) for index, machine in enumerate(machines)],
    )


def _summary(gains: Sequence[Gain]) -> str:
    speedups = [gain.speedup for gain in gains]
    spread = f"median {_times(median(speedups))}, from {_times(min(speedups))} to {_times(max(speedups))}"
    return spread if len(gains) > 1 else ""


def _times(speedup: float) -> str:
    """Two digits, as runs differ in the third."""
    return f"{speedup:.{2 if speedup < 0.995 else 1 if speedup < 9.95 else 0}f}×"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, finalize=_printable
    )
    return environment.from_string((resources.files(__package__) / "chart.svg.jinja").read_text(encoding="utf-8"))


def _printable(value: object) -> str:
    """XML forbids control characters, even escaped."""
    return "".join(filter(str.isprintable, str(value)))
