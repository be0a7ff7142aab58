"""Keeps XLA's logs out of the terminal. Some of its libraries write them whatever the log level says.

The filter is this file, run as a process, so that XLA's last words still get through when it aborts this one.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_LOG_LINE = re.compile(rb"[IWE]\d{4} [\d:.]+ +\d+ [\w.]+:\d+\]|WARNING: All log messages before")
_STDERR = 2


@contextmanager
def filtered() -> Iterator[None]:
    """Python's own sys.stderr goes around the filter. Setting TF_CPP_MIN_LOG_LEVEL asks for the logs."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ or os.name != "posix" or sys.stderr is None:
        yield
        return
    process = subprocess.Popen([sys.executable, "-IS", __file__], stdin=subprocess.PIPE, start_new_session=True)
    assert process.stdin is not None
    with process.stdin:
        direct = os.fdopen(os.dup(_STDERR), "w", 1, sys.stderr.encoding, "backslashreplace")
        os.dup2(process.stdin.fileno(), _STDERR)
    previous, sys.stderr = sys.stderr, direct
    try:
        yield
    finally:
        sys.stderr = previous
        os.dup2(direct.fileno(), _STDERR)
        direct.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if not _LOG_LINE.match(line):
            os.write(_STDERR, line)
