"""`f.report(...)`: finds what became of one signature, with as few compilations as it can."""

import inspect
from typing import Any

import jax

from hlotool.api.jits import Jits
from hlotool.building import outcome
from hlotool.building.fingerprint import Fingerprint
from hlotool.building.program import Program
from hlotool.driver.outcome import Outcome
from hlotool.errors import HlotoolError
from hlotool.report import making, profiling
from hlotool.report.report import Report
from hlotool.xla.intercepting import hook
from hlotool.xla.internals import frames

frames.hide(__file__)

_OPTIONS = ("profile", "savings")
_ABSTRACT = (jax.ShapeDtypeStruct, jax.core.ShapedArray, jax.core.Tracer)


def report(jits: Jits, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    options = _options_among(kwargs, jits)
    kwargs = {name: value for name, value in kwargs.items() if name not in options}
    if options.get("profile") and any(isinstance(leaf, _ABSTRACT) for leaf in jax.tree.leaves((args, kwargs))):
        raise HlotoolError("profile=True runs the program, so it needs arrays. These arguments hold shapes or tracers.")
    hook.SEAM.require()
    lowered = jits.plain.lower(*args, **kwargs)  # it keeps Python's partitioning rules alive
    request = hook.request_of(lowered)
    program = Program(request.module, request, jits.settings)
    found = jits.recent.find(program) or _built(program, jits, args, kwargs)
    profile = profiling.measure(found, program.compiler, jits.call(args, kwargs)) if options.get("profile") else None
    name = jits.named.__name__
    return making.of_outcome(found, name, program.compiler, program.settings, options.get("savings", False), profile)


def _options_among(kwargs: dict[str, Any], jits: Jits) -> dict[str, bool]:
    """Keywords that the function names, or that are no booleans, are its own."""
    try:
        own = set(inspect.signature(jits.named).parameters)
    except (TypeError, ValueError):
        own = set()
    return {name: kwargs[name] for name in _OPTIONS if name not in own and isinstance(kwargs.get(name), bool)}


def _built(program: Program, jits: Jits, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
    if not (program.target.spans_hosts or outcome.stored(Fingerprint(program))):
        jits.ahead_of_time().lower(*args, **kwargs).compile()  # so that a later call does not search again
        if found := jits.recent.find(program):
            return found
    found = outcome.build(program)
    jits.recent.add(program, found)
    return found
