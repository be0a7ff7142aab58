"""Pauses Python's cycle collector while a candidate is built.

A build makes many small objects that live until it ends. Each full collection that they set off walks all of JAX too,
which took up to a quarter of the time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Of several threads, the one that paused it resumes it."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
