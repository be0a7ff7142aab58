"""Answers the compilations that reach hlotool. Whatever goes wrong in it, JAX gets an executable.

The rewrites are slow to import, so that waits for the first program that needs them.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax

from hlotool import fallback
from hlotool.driver import triage
from hlotool.errors import HlotoolError
from hlotool.report import journal
from hlotool.settings import Settings
from hlotool.xla import dispatch, frames, peers
from hlotool.xla.calls import Call
from hlotool.xla.request import Request

if TYPE_CHECKING:
    from hlotool.driver.pipeline import Outcome
    from hlotool.tune.program import Program

frames.hide(__file__)


@dataclass(frozen=True)
class _Answer:
    executable: Any  # XLA's
    why_untried: str = ""
    outcome: "Outcome | None" = None  # only for a report


def for_function(settings: Settings, request: Request, call: Call | None) -> Any:
    """The user named this function, so its rewrites are tried whatever its size."""
    return _serve(settings, request, call, lambda: None)


def for_process(settings: Settings, request: Request) -> Any:
    if settings.tactics and request.target.platform == "cpu" and jax.default_backend() != "cpu":
        settings = replace(settings, tactics=None, strict_tactics=False)  # a file is for one kind of device

    def why_untried() -> str | None:
        if mode := dispatch.debugging_mode():
            return f"{mode} is on"
        reason = triage.why_nothing_to_gain(request.module, request.target)
        return None if reason == triage.SMALL and _is_filed(settings, request) else reason

    return _serve(settings, request, None, why_untried)


def _serve(settings: Settings, request: Request, call: Call | None, why_untried: Callable[[], str | None]) -> Any:
    start, fault, answer = time.perf_counter(), None, None
    try:
        if not (reason := why_untried() or _obstacle(request)):
            with jax.core.eval_context():  # a function may be compiled in the middle of another's trace
                answer = _built(_program(settings, request), call)
    except (HlotoolError, Warning):
        raise
    except Exception as error:
        fault, reason = error, fallback.reason_for("building", error)
    if answer is None:
        answer = _Answer(request.as_written(), reason or "")  # if the fault is the program's, JAX names it here
    if fault:
        _fall_back(settings, request, answer.why_untried, fault)
    journal.add(request, answer.outcome, answer.why_untried, time.perf_counter() - start)
    return answer.executable


def _obstacle(request: Request) -> str | None:
    if getattr(jax.config, "jax_enable_pgle", False):
        reason = "jax_enable_pgle is on, and its profiles are of the programs as written"
        fallback.warn(reason, "Programs run as under jax.jit.")
        return reason
    if request.target.spans_hosts and not peers.SEAM.works():
        return f"the hosts cannot agree on a plan under jax {jax.__version__}"
    return None


def _program(settings: Settings, request: Request) -> "Program":
    from hlotool.tune.program import Program

    return Program(request.module, request, settings)


def _is_filed(settings: Settings, request: Request) -> bool:
    """Hosts may hold different files, and must all take the same programs."""
    return bool(settings.tactics) and not request.target.spans_hosts and _program(settings, request).filed is not None


def _built(program: "Program", call: Call | None) -> _Answer:
    from hlotool.cache import executable, outcome
    from hlotool.cache.fingerprint import Fingerprint
    from hlotool.cache.warm_start import Built
    from hlotool.tune.program import record_of

    fingerprint = Fingerprint(program)
    shown = outcome.stored(program, fingerprint) if journal.is_kept() else None
    build = executable.build(program, call, afresh=journal.is_kept() and shown is None)
    if journal.is_kept() and build.outcome:
        outcome.save(program, fingerprint, shown := build.outcome)
    elif shown and not record_of(shown).builds_like(build.record):
        shown = program.settle(build.record)
    if call:
        call.built = lambda: Built(program.name, program.id, build.record, build.stored_as, program.target)
    return _Answer(build.executable.xla, outcome=shown)


def _fall_back(settings: Settings, request: Request, reason: str, fault: Exception) -> None:
    is_alone = False
    if request.target.spans_hosts:
        with suppress(Exception):  # what keeps this host from asking keeps the others from rewriting
            is_alone = not _program(settings, request).may_stay_as_written()
    if is_alone:
        raise HlotoolError(f"this process cannot build a program as the others did: {reason}") from fault
    fallback.tell(reason, fault, "Programs that this affects run as under jax.jit.")
