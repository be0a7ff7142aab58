"""Runs one function in a fresh Python process: for a true first start, and for code that may crash."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hlotool.errors import HlotoolError, first_line

Result = TypeVar("Result")


class ChildFailed(HlotoolError):
    """The function raised, or its process died or hung."""


def in_fresh_process(
    function: Callable[..., Result],
    *arguments: Any,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
    shows_progress: bool = False,
) -> Result:
    with tempfile.TemporaryDirectory(prefix="hlotool-") as folder:
        request, reply = Path(folder, "request"), Path(folder, "reply")
        request.write_bytes(pickle.dumps((function, arguments)))
        try:
            process = subprocess.run(
                [sys.executable, "-m", __name__, request, reply],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=None if shows_progress else subprocess.DEVNULL,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise ChildFailed(f"it did not finish in {timeout:.0f} s") from None
        if not reply.exists():
            status = process.returncode
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise ChildFailed(f"it crashed the process ({cause})")
        result, failure = pickle.loads(reply.read_bytes())
    if failure:
        raise ChildFailed(failure)
    return result


def _serve(request: Path, reply: Path) -> None:
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.CRITICAL)
    outcome: tuple[Any, str | None]
    try:
        function, arguments = pickle.loads(request.read_bytes())
        outcome = function(*arguments), None
    except Exception as error:
        outcome = None, f"{type(error).__name__}: {first_line(error)}"
    reply.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), Path(sys.argv[2]))
