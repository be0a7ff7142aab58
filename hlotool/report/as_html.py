"""A report as one page that loads nothing."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

import hlotool
from hlotool.report import tables
from hlotool.report.diff.rows import Diff
from hlotool.report.model import Details, Findings, Step
from hlotool.units import format_bytes

_PITCH, _HEIGHT, _GUTTER, _WIDTH, _INDENT = 54, 40, 56, 560, 14
_SOURCE_ROOM = 24  # characters


@dataclass(frozen=True)
class _Box:
    step: Step
    x: int
    y: int
    width: int
    filled: float  # in proportion to its bytes, on one scale for both pictures


def render(findings: Findings, details: Details) -> str:
    largest = max((step.bytes for steps in details.flows.values() for step in steps), default=0)
    return page(
        "page.html",
        findings=findings,
        figures=tables.figures(findings),
        left_alone=tables.left_alone(findings),
        profile=tables.profile(findings),
        remarks=tables.remarks(findings, details.savings),
        tactics=tables.all_tactics(findings),
        pictures={side: _picture(steps, largest or 1) for side, steps in details.flows.items()},
        diffs=details.diffs,
        diff_titles=tables.DIFF_TITLES,
        rows={key: _rows(diff) for key, diff in details.diffs.items()},
    )


def page(template: str, **fields: Any) -> str:
    return _environment().get_template(template).render(fields)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FunctionLoader(_asset)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(bytes=format_bytes, printable=tables.printable, line=_short_source)
    style, script = Markup(_asset("page.css")), Markup(_asset("page.js"))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(style=style, script=script, script_hash=script_hash, version=hlotool.__version__)
    return environment


def _asset(name: str) -> str:
    return (resources.files("hlotool.report") / "templates" / name).read_text(encoding="utf-8")


def _rows(diff: Diff) -> dict[str, Any]:
    """Compact, because the page holds them all and draws only those in view."""
    sources: dict[str, int] = {}
    rows = [
        [sources.setdefault(row.source, len(sources)), row.before, *([] if row.status == "same" else [row.after])]
        for row in diff.rows
    ]
    return {"rows": rows, "sources": list(sources)}


def _picture(steps: list[Step], largest: int) -> dict[str, Any]:
    boxes = []
    for index, step in enumerate(steps):
        x = _GUTTER + _INDENT * min(step.depth, 6)
        width = _WIDTH - 1 - x
        boxes.append(_Box(step, x, index * _PITCH + 1, width, round(width * min(step.bytes / largest, 1), 1)))
    arrows = [_arrow(boxes[source], box) for box in boxes for source in box.step.inputs]
    return {"boxes": boxes, "arrows": arrows, "width": _WIDTH, "height": len(steps) * _PITCH, "box_height": _HEIGHT}


def _arrow(source: _Box, target: _Box) -> str:
    if target.y - source.y == _PITCH:
        return f"M{_WIDTH // 2} {source.y + _HEIGHT}V{target.y - 1}"
    bend = max(_GUTTER - 14 - 7 * ((target.y - source.y) // _PITCH), -12)
    start, end = source.y + _HEIGHT * 2 // 3, target.y + _HEIGHT // 3
    return f"M{source.x} {start}C{bend} {start} {bend} {end} {target.x - 1} {end}"


def _short_source(source: str) -> str:
    """The library's line, if there is one. A box's tooltip has both."""
    name = source.replace("\\", "/").rpartition("/")[2]
    return name if len(name) <= _SOURCE_ROOM else f"…{name[1 - _SOURCE_ROOM :]}"
