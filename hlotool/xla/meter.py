"""Counts and times XLA's compilations, whoever asks for them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jax._src import compiler


@contextmanager
def compilations() -> Iterator[list[float]]:
    """Yields a list that gains the seconds of each compilation in this process."""
    seconds: list[float] = []
    unmetered = compiler.backend_compile_and_load

    def metered(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        try:
            return unmetered(*args, **kwargs)
        finally:
            seconds.append(time.perf_counter() - start)

    compiler.backend_compile_and_load = metered
    try:
        yield seconds
    finally:
        compiler.backend_compile_and_load = unmetered
