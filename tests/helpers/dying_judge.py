"""Stands in for XLA or hlotool ending the process. It imports no JAX, so that children start quickly."""

import os
import signal
import threading

from checks.modules.verdict import Verdict


def judge(path, seed, enter):
    """The path's name is the stage, and its suffix what happens there."""
    enter(path.stem)
    if path.suffix == ".crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if path.suffix == ".hang":
        threading.Event().wait()
    return Verdict()
