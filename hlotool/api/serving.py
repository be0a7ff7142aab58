"""Answers the compilations that reach hlotool. Whatever goes wrong in it, JAX gets an executable.

The rewrites are slow to import, so that waits for the first program that needs them.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax

from hlotool import fallback
from hlotool.driver import triage
from hlotool.errors import HlotoolError
from hlotool.report import journal
from hlotool.settings import Settings
from hlotool.xla.devices import peers
from hlotool.xla.intercepting import calls, dispatch
from hlotool.xla.intercepting.calls import Call, JitCall
from hlotool.xla.intercepting.request import Request
from hlotool.xla.internals import frames

if TYPE_CHECKING:
    from hlotool.building.program import Program
    from hlotool.building.recent import Recent
    from hlotool.driver.outcome import Outcome

frames.hide(__file__)


def for_process(settings: Settings, request: Request) -> Any:
    if settings.tactics and request.target.platform == "cpu" and jax.default_backend() != "cpu":
        settings = replace(settings, tactics=None, strict_tactics=False)  # a file is for one kind of device
    call = calls.current()
    return serve(settings, request, None if isinstance(call, JitCall) else call, triaged=True)


def serve(
    settings: Settings,
    request: Request,
    call: Call | None = None,
    triaged: bool = False,
    recent: "Recent | None" = None,
) -> Any:
    """Gives XLA's executable. Unless `triaged`, rewrites are tried whatever the program's size."""
    start, fault, executable, outcome = time.perf_counter(), None, None, None
    try:
        if not (reason := (triaged and _why_untried(settings, request)) or _obstacle(request) or ""):
            with jax.core.eval_context():  # a function may be compiled in the middle of another's trace
                executable, outcome = _built(_program(settings, request), call, recent)
    except (HlotoolError, Warning):
        raise
    except Exception as error:
        fault, reason = error, fallback.reason_for("building", error)
    if executable is None:
        executable = request.as_written()  # if the fault is the program's, JAX names it here
    if fault:
        _fall_back(settings, request, reason, fault)
    journal.add(request, executable, outcome, reason, time.perf_counter() - start)
    return executable


def _why_untried(settings: Settings, request: Request) -> str | None:
    if mode := dispatch.debugging_mode():
        return f"{mode} is on"
    reason = triage.why_nothing_to_gain(request.module, request.target)
    # Pins apply to small programs too, but not across hosts, which may hold different files and must agree.
    if reason == triage.SMALL and settings.tactics and not request.target.spans_hosts:
        return None if _program(settings, request).filed else reason
    return reason


def _obstacle(request: Request) -> str | None:
    if getattr(jax.config, "jax_enable_pgle", False):
        reason = "jax_enable_pgle is on, and its profiles are of the programs as written"
        fallback.warn(reason, "Programs run as under jax.jit.")
        return reason
    if request.target.spans_hosts and not peers.SEAM.works():
        return f"the hosts cannot agree on a plan under jax {jax.__version__}"
    return None


def _program(settings: Settings, request: Request) -> "Program":
    from hlotool.building.program import Program

    return Program(request.module, request, settings)


def _built(program: "Program", call: Call | None, recent: "Recent | None") -> "tuple[Any, Outcome | None]":
    """XLA's executable, and the outcome if a report needs it."""
    from hlotool.building import executable, outcome
    from hlotool.building.fingerprint import Fingerprint
    from hlotool.building.program import record_of
    from hlotool.building.warm_start import Built

    fingerprint = Fingerprint(program)
    shown = outcome.stored(fingerprint) if journal.is_kept() else None
    build = executable.build(program, call, afresh=journal.is_kept() and shown is None)
    if journal.is_kept() and build.outcome:
        outcome.save(fingerprint, shown := build.outcome)
    elif shown and not record_of(shown).builds_like(build.record):
        shown = program.settle(build.record)
    if recent and build.outcome:
        recent.add(program, build.outcome)
    if call:
        call.built = lambda: Built(program.name, program.id, build.record, build.stored_as, program.target)
    return build.executable.xla, shown


def _fall_back(settings: Settings, request: Request, reason: str, fault: Exception) -> None:
    is_alone = False
    if request.target.spans_hosts:
        with suppress(Exception):  # what keeps this host from asking keeps the others from rewriting
            is_alone = not _program(settings, request).may_stay_as_written()
    if is_alone:
        raise HlotoolError(f"this process cannot build a program as the others did: {reason}") from fault
    fallback.tell(reason, fault, "Programs that this affects run as under jax.jit.")
