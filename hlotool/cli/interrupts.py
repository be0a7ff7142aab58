"""Ctrl-C ends the command quietly and soon, even while XLA compiles."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_INTERRUPTED = 130
_GRACE_SECONDS = 2  # for Python to unwind, and remove its drafts


@contextmanager
def exiting_cleanly() -> Iterator[None]:
    """Python runs a signal's handler only between calls into C++, but it writes to the wakeup socket at once."""
    listener, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    interrupted = threading.Event()

    def watch() -> None:
        while received := listener.recv(1):
            if received[0] == signal.SIGINT:
                interrupted.set()
                time.sleep(_GRACE_SECONDS)
                os._exit(_INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
    except Exception:
        if interrupted.wait(0.05):  # an extension that was being imported reports it as another error
            raise SystemExit(_INTERRUPTED) from None
        raise
    finally:
        signal.set_wakeup_fd(-1)
