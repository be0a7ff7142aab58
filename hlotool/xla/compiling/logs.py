"""Holds back XLA's warnings about a program until it is known whether that program will run."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from hlotool.target import Target
from hlotool.xla.compiling import log_relay

_STDERR = 2
_PREFIX = re.compile(r"W\d+ +\S+ +\d+ +\S+\] ")
_lock = threading.Lock()


@contextmanager
def held_back(target: Target) -> Iterator[list[str]]:
    """Yields a list that gains this thread's warnings when the block ends. If it raises, they are printed."""
    held: list[str] = []
    # A process has one standard error. While another thread has it, this one's warnings pass.
    if not (_may_warn(target) and _lock.acquire(blocking=False)):
        yield held
        return
    try:
        with _relayed(held):
            yield held
    except BaseException:
        release(held)
        raise
    finally:
        _lock.release()


def release(held: Iterable[str]) -> None:
    """Prints them where XLA would have, each once."""
    with suppress(OSError), open(_STDERR, "wb", closefd=False) as stream:
        stream.write("".join({message_of(x): x for x in held}.values()).encode())


def message_of(warning: str) -> str:
    return _PREFIX.sub("", warning, count=1).strip()


def _may_warn(target: Target) -> bool:
    """The warnings are the partitioner's and the GPU compiler's. Level 0 asks for every log, and 2 for no warning."""
    is_one_cpu = target.platform == "cpu" and len(target.devices) == 1
    can_relay = os.name == "posix" and bool(sys.executable) and not getattr(sys, "frozen", False)
    return can_relay and not is_one_cpu and os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1"


@contextmanager
def _relayed(held: list[str]) -> Iterator[None]:
    command = [sys.executable, "-IS", log_relay.__file__, str(threading.get_native_id())]
    try:
        os.fstat(_STDERR)
        relay = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    except OSError:
        relay = None
    if relay is None:
        yield
        return
    assert relay.stdin and relay.stdout
    direct = os.dup(_STDERR)
    try:
        os.dup2(relay.stdin.fileno(), _STDERR)
        yield
    finally:
        os.dup2(direct, _STDERR)
        os.close(direct)
        with suppress(OSError), relay.stdout:
            with relay.stdin:
                relay.stdin.write(log_relay.END)
            held += filter(None, re.split(r"(?m)^(?=W)", relay.stdout.read().decode(errors="replace")))
        # It lives for as long as any process that inherited the pipe.
        with suppress(RuntimeError):
            threading.Thread(target=relay.wait, name="hlotool", daemon=True).start()
