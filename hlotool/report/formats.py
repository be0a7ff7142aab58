"""The files that a report can be saved as."""

from pathlib import Path

from hlotool import writing
from hlotool.errors import HlotoolError

SUFFIXES = (".html", ".md", ".json")


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise HlotoolError(f"cannot tell a report's format from the name {path}. End it in .html, .md or .json.")
    writing.check_writable(path)
