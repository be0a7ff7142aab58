"""Work on another thread that never holds its caller up. `concurrent.futures` refuses work once the main thread has
ended, and finishes all of it before Ctrl-C can end the process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")
_POLL_SECONDS = 0.05


class Cancelled(BaseException):
    """Not an `Exception`, so that no fallback takes it for a fault."""


class Task(threading.Thread, Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__(name="hlotool")
        self._work, self._owner, self._is_cancelled = work, threading.current_thread(), False
        self._results: list[T] = []
        self._error: BaseException | None = None
        try:
            self.start()
        except RuntimeError:  # Python is shutting down, or is out of threads
            self.run()

    def run(self) -> None:
        try:
            self._results.append(self._work())
        except BaseException as error:
            self._error = error
            if isinstance(error, KeyboardInterrupt):
                raise

    @property
    def is_cancelled(self) -> bool:
        return self._is_cancelled or getattr(self._owner, "is_cancelled", False)

    def cancel(self) -> None:
        """It stops at its next checkpoint."""
        self._is_cancelled = True

    def wait(self) -> None:
        if self.is_alive():
            self.join()

    def result(self) -> T:
        while self.is_alive():
            checkpoint()  # the caller may be a task too
            self.join(_POLL_SECONDS)
        if self._error:
            raise self._error
        return self._results[0]


@contextmanager
def running(work: Callable[[], T]) -> Iterator[Task[T]]:
    """Whatever is left of the work when the block ends is dropped."""
    task = Task(work)
    try:
        yield task
    finally:
        task.cancel()
        task.wait()


def checkpoint() -> None:
    if getattr(threading.current_thread(), "is_cancelled", False):
        raise Cancelled
