"""Remembers kernels whose first launch took a process down, so that they do not do so at every start.

An attempt is a file that is empty until a fault is written to it, by Python's handler of fatal signals or for an
error that leaves the device unusable. A process that was killed from outside, or is still running, does not count.
"""

import faulthandler
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import jax

from hlotool.driver.verification import memory

SUFFIX = ".hlotool-attempt"
MOST_FAULTS = 2

_lock = threading.Lock()  # the handler has one file


@dataclass(frozen=True)
class Attempts:
    folder: Path
    subject: str  # the kernel, and all that could change how it runs

    def faults(self) -> int:
        count = 0
        for path in self._files():
            with suppress(OSError):
                count += path.stat().st_size > 0
        return count

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """A success clears the record. Without a folder to write in, nothing is recorded."""
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            file = (path := self.folder / f"{self._stem}-{uuid.uuid4().hex}{SUFFIX}").open("x")
        except OSError:
            yield
            return
        with _lock, file:
            was_enabled = faulthandler.is_enabled()
            faulthandler.enable(file, all_threads=False)
            try:
                yield
            except jax.errors.JaxRuntimeError as error:
                if "CUDA_ERROR" in str(error) and not memory.ran_out(error):
                    file.write(str(error))
                raise
            else:
                for other in self._files():
                    with suppress(OSError):
                        other.unlink()
            finally:
                faulthandler.disable()
                if was_enabled and sys.__stderr__:
                    faulthandler.enable(sys.__stderr__)
                if not file.tell():
                    path.unlink(missing_ok=True)

    @property
    def _stem(self) -> str:
        return sha256(self.subject.encode()).hexdigest()[:32]

    def _files(self) -> list[Path]:
        return list(self.folder.glob(f"{self._stem}-*{SUFFIX}"))
