"""The object that users hold."""

import html
import io
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from rich.console import Console

from hlotool import writing
from hlotool.report import as_html, as_json, as_markdown, as_text
from hlotool.report.formats import check_destination
from hlotool.report.model import Details, Findings

_FORMATS = {".html": as_html.render, ".md": as_markdown.render, ".json": as_json.render}


class Report:
    """What changed in a compiled program, why, and what was left alone. Print it, save it, or end a cell with it."""

    def __init__(self, findings: Findings, details: Callable[[], Details]) -> None:
        self._findings = findings
        self._details = cache(details)

    def to_html(self) -> str:
        return as_html.render(self._findings, self._details())

    def to_markdown(self) -> str:
        return as_markdown.render(self._findings, self._details())

    def to_json(self) -> str:
        return as_json.render(self._findings, self._details())

    def save(self, path: str | os.PathLike[str]) -> None:
        """The suffix picks the format: .html, .md or .json."""
        path = Path(path)
        check_destination(path)
        text = _FORMATS[path.suffix.lower()](self._findings, self._details())
        writing.write_text(path, text)

    def __str__(self) -> str:
        text = io.StringIO()
        console = Console(file=text, width=120, color_system=None, force_jupyter=False, soft_wrap=True)
        console.print(as_text.render(self._findings, self._details()))
        return text.getvalue()

    def __repr__(self) -> str:
        return f"<report of {self._findings.title}. {self._findings.verdict}>"

    def _repr_html_(self) -> str:
        # The frame keeps the page's style and script apart from the notebook's.
        style = "width: 100%; height: 760px; border: 0; resize: vertical"
        page = html.escape(self.to_html())
        return f'<iframe title="hlotool report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def findings_of(report: Report) -> Findings:
    return report._findings


def summary_of(report: Report) -> Report:
    """The report without its details, which take long to make and keep the executables alive."""
    return Report(report._findings, Details)


def show(report: Report, console: Console, with_lines: bool = False) -> None:
    console.print(as_text.render(report._findings, report._details(), with_lines))
