"""The source files that a trace runs through, named so that another checkout finds its own copies."""

import importlib.util
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from hlotool.cache.key import digest_of
from hlotool.errors import Unstorable

_STARTED = time.time()
_VERSIONED = ("hlotool", "jax", "jaxlib", "numpy")  # their versions are in every key
_GENERATED = ("<frozen ", "<string>", "<attrs ", "<decorator-gen", "<__array_function__", "<@beartype", "<cattrs ")


@contextmanager
def recording() -> Iterator[dict[str, str]]:
    """Collects, for each file whose code runs in this thread, its module's name. Under a profiler it finds none."""
    files: dict[str, str] = {}
    if sys.getprofile() is not None:
        yield files
        return

    def note(frame: FrameType, event: str, argument: Any) -> None:
        if event == "call" and frame.f_code.co_filename not in files:
            files[frame.f_code.co_filename] = str(frame.f_globals.get("__name__"))

    sys.setprofile(note)
    try:
        yield files
    finally:
        sys.setprofile(None)


def names_of(files: dict[str, str]) -> list[str]:
    """A module's name where that finds the file, else its path."""
    if not files:
        raise Unstorable("a profiler is running, so the files of its trace cannot be listed")
    names = set()
    for file, module in files.items():
        if module.partition(".")[0] in _VERSIONED or _is_standard(file) or file.startswith(_GENERATED):
            continue
        path = Path(file)
        if not path.is_file():
            raise Unstorable(f"its trace runs through {file}, which is not a file")
        if path.stat().st_mtime > _STARTED:
            raise Unstorable(f"{file} changed after this process started, so it may not be the code that ran")
        names.add(module if _path_of(module) == path.resolve() else str(path.resolve()))
    return sorted(names)


def parts(names: Iterable[str]) -> dict[str, str]:
    return {f"source of {name}": _content_digest(_path_of(name)) for name in names}


@cache
def own_digest() -> str:
    """Of hlotool itself. A version number would not tell two working copies apart."""
    return digest_of("".join(map(_content_digest, sorted(Path(__file__).parents[1].rglob("*.py")))))


def _is_standard(file: str) -> bool:
    return file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file


def _path_of(name: str) -> Path | None:
    if Path(name).is_absolute():
        return Path(name)
    try:
        spec = None if name in sys.modules else importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    file = spec.origin if spec else getattr(sys.modules.get(name), "__file__", None)
    return Path(file).resolve() if file else None


def _content_digest(path: Path | None) -> str:
    try:
        return digest_of(path.read_bytes()) if path else "missing"
    except OSError:
        return "missing"
