"""`hlotool.enable`: rewrites every program that the process compiles. It imports JAX no sooner than the user does."""

import atexit
import functools
import itertools
import os
import threading
from pathlib import Path
from typing import Any

from hlotool import fallback
from hlotool.api import import_hook, saved_executables
from hlotool.report import formats, journal
from hlotool.settings import DEFAULT_BUDGET, Settings, absolute, is_set

_active: list["Enabled"] = []  # the last one decides
_reports = itertools.count()
_lock = threading.RLock()


def enable(
    *,
    exact: bool = False,
    overlap: bool = False,
    kernels: bool | None = None,
    tune: bool = False,
    tune_budget: float = DEFAULT_BUDGET,
    tactics: str | os.PathLike[str] | None = None,
    strict_tactics: bool = False,
    cache: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
) -> "Enabled":
    """Treats every program of this process as `hlotool.jit` would, in all threads and inside any library.

    Call it once, or write `with hlotool.enable():` to end it with the block. It starts no backend, so it may come
    before `jax.distributed.initialize`. The arguments are those of `hlotool.jit`.

    Args:
        report: a .html, .md or .json file that lists every program compiled, and what became of it.
    """
    settings = Settings(
        exact,
        overlap,
        tune,
        tune_budget,
        absolute(tactics),
        strict_tactics,
        cache,
        absolute(cache_dir),
        kernels=kernels,
    )
    if path := absolute(report):
        formats.check_destination(path)
    return Enabled(settings, journal.Journal(path) if path else None)


def enable_for_run(fields: dict[str, Any], report: str | None, is_child: bool) -> None:
    """In each process of `hlotool run`."""
    settings = Settings(**{**fields, **{name: absolute(fields[name]) for name in ("tactics", "cache_dir")}})
    Enabled(settings, journal.Journal(Path(report), is_child) if report else None)


class Enabled:
    def __init__(self, settings: Settings, report: journal.Journal | None) -> None:
        self.settings, self._journal = settings, report
        saved_executables.cache_folders.add(settings.cache_dir)
        # A report lists what is compiled, so JAX must not remember the programs of an earlier block.
        self.key = f"{settings} {next(_reports) if report else ''}"
        if self._journal:
            atexit.register(self._journal.close)
        if not is_set("HLOTOOL_DISABLE"):
            with _lock:
                _active.append(self)
            try:
                import_hook.when_imported("jax", _apply)
            except BaseException:
                self._end()
                raise

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        self._end()
        import_hook.when_imported("jax", _apply)

    def __repr__(self) -> str:
        return f"<hlotool is {'enabled' if self in _active else 'not enabled'}>"

    def _end(self) -> None:
        with _lock:
            _active[:] = [other for other in _active if other is not self]
        if self._journal:
            atexit.unregister(self._journal.close)
            self._journal.close()


def _apply() -> None:
    try:
        from hlotool.api import serving
        from hlotool.xla.intercepting import calls, hook, signature

        # Its value is part of the key of JAX's caches, so a function that has run before is compiled again.
        context = signature.user_context("enable")
        calls.watch_every_call()
    except Exception as error:
        fallback.tell(fallback.reason_for("starting", error), error)
        return
    with _lock:
        settings, key = (_active[-1].settings, _active[-1].key) if _active else (None, "")
        hook.set_default(functools.partial(serving.for_process, settings) if settings else None)
        context.set_global(signature.OwnContext(key))
