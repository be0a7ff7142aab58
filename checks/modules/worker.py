"""Judges modules in a child process, which is started anew whenever one of them ends it."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from checks.modules.verdict import LOADING, PLAIN, Status, Verdict

Judge = Callable[[Path, int, Callable[[str], None]], Verdict]
_STARTING_SECONDS = 300


def verdicts(
    paths: Sequence[Path], devices: int, seed: int, timeout: float, judge: Judge | None = None
) -> Iterator[Verdict]:
    """One for each path, in order. `timeout` is for each stage of a module."""
    context = multiprocessing.get_context("spawn")
    pending = list(paths)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(sender, pending, devices, seed, judge))
        child.start()
        sender.close()
        try:
            for verdict in _received(receiver, child, len(pending), timeout):
                pending.pop(0)
                yield verdict
        finally:
            child.kill()
            child.join()
            receiver.close()


def _received(receiver: Connection, child: BaseProcess, count: int, timeout: float) -> Iterator[Verdict]:
    """The child names each stage as it enters it, so that its death can be blamed."""
    stage = ""
    while count:
        if not receiver.poll(timeout if stage else _STARTING_SECONDS):
            yield _ended(stage, "hangs", f"no answer in {timeout:g} s")
            return
        try:
            message = receiver.recv()
        except EOFError:
            child.join()
            status = child.exitcode or 0
            yield _ended(stage, "crashes", str(signal.strsignal(-status)) if status < 0 else f"exit status {status}")
            return
        if isinstance(message, Verdict):
            count -= 1
            yield message
        else:
            stage = message


def _ended(stage: str, how: str, detail: str) -> Verdict:
    if not stage:
        raise RuntimeError(f"the child process did not start: {detail}")
    return Verdict(Status.SKIPPED if stage == PLAIN else Status.FAILED, f"{stage} {how}", detail)


def _serve(sender: Connection, paths: Sequence[Path], devices: int, seed: int, judge: Judge | None) -> None:
    os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(devices))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if judge is None:
        from checks.modules import judging  # JAX reads the environment as it is imported

        judge = judging.judge
    for path in paths:
        sender.send(LOADING)
        sender.send(judge(path, seed, sender.send))
