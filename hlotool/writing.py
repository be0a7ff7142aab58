"""Writes files. An existing one is replaced only by a complete one."""

import gzip
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hlotool.errors import HlotoolError

STANDARD_STREAM = Path("-")


def check_writable(path: Path) -> None:
    """Fails before the work is done, not after."""
    if path == STANDARD_STREAM:
        return
    try:
        if path.is_dir():
            raise HlotoolError(f"cannot write {path}: it is a folder. Name a file.")
        if not path.parent.is_dir():
            raise HlotoolError(f"cannot write {path}: the folder {path.parent} does not exist. Create it first.")
        if path.exists() and not os.access(path, os.W_OK):
            raise HlotoolError(f"cannot write {path}: it is read-only. Choose another path.")
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from None


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """Gives a binary file, which compresses if the path ends in .gz."""
    try:
        with _destination(path) as file:
            if path.suffix == ".gz":
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as compressing:
                    yield compressing
            else:
                yield file
    except OSError as error:
        if path == STANDARD_STREAM and isinstance(error, BrokenPipeError):
            raise
        raise _unwritable(path, error) from None


@contextmanager
def _destination(path: Path) -> Iterator[Any]:
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
    else:
        destination = path.resolve()
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".hlotool-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                yield file
            if destination.exists():
                draft.chmod(destination.stat().st_mode)
            os.replace(draft, destination)


def _unwritable(path: Path, error: OSError) -> HlotoolError:
    return HlotoolError(f"cannot write {path}: {error.strerror}. Choose another path.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
