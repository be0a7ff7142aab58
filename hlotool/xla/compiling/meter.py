"""Counts and times XLA's compilations, whoever asks for them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hlotool.xla.compiling import compiler
from hlotool.xla.internals import private


@contextmanager
def compilations() -> Iterator[list[float]]:
    """Yields a list that gains the seconds of each compilation in this process."""
    seconds: list[float] = []
    compiler.SEAM.require()
    unmetered = private.COMPILE_UNCACHED.get()

    def metered(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        try:
            return unmetered(*args, **kwargs)
        finally:
            seconds.append(time.perf_counter() - start)

    private.COMPILE_UNCACHED.replace(metered)
    try:
        yield seconds
    finally:
        private.COMPILE_UNCACHED.replace(unmetered)
