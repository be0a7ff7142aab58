"""Tells the user how far tuning has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console


@contextmanager
def progress(name: str) -> Iterator[Callable[[str], None]]:
    """A spinner in a terminal or a notebook, and lines in a log."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if console.is_terminal or console.is_jupyter:
        with console.status("Tuning") as status:
            yield status.update
    else:
        yield lambda text: console.print(f"hlotool: {name}: {text}")
