"""Builds the executable that JAX asks for through the cache: first its plan is looked up, then its executable."""

from dataclasses import dataclass

import jax

from hlotool.building import plans
from hlotool.building.fingerprint import Fingerprint
from hlotool.building.plans import StoredPlan
from hlotool.building.program import Program, all_load, record_of
from hlotool.cache import object_code
from hlotool.cache.store import Store, log
from hlotool.driver.cost import Candidate
from hlotool.driver.outcome import Outcome
from hlotool.driver.verification import memory, repeating
from hlotool.errors import Unstorable, first_line
from hlotool.target import Target
from hlotool.tune.record import Record
from hlotool.xla.compiling import compiler, serialization
from hlotool.xla.compiling.executable import Executable
from hlotool.xla.custom_calls import generated
from hlotool.xla.devices import targets
from hlotool.xla.intercepting import calls
from hlotool.xla.intercepting.calls import Call
from hlotool.xla.intercepting.request import Request


@dataclass(frozen=True)
class Build:
    executable: Executable
    record: Record
    stored_as: str = ""  # the digest of its executable's entry
    outcome: Outcome | None = None  # unless it was loaded


def load_executable(store: Store, digest: str, target: Target) -> Executable | None:
    if (payload := store.get(digest)) is None:
        return None
    try:
        return serialization.load_executable(object_code.registered_from(store, payload), target)
    except Exception as error:
        store.reject(digest, f"cannot be loaded: {first_line(error)}")
        return None


def build(program: Program, call: Call | None = None, afresh: bool = False) -> Build:
    """Tuning times the `call`, and `verify` checks it. A build `afresh` is not loaded, so it has an outcome."""
    verified = call if program.settings.verify else None
    afresh = afresh or verified is not None

    def settle(stored: Record | None) -> Outcome:
        outcome = program.settle(stored, call)
        if verified:
            from hlotool.driver.verification.first_call import verify_call  # few builds need it

            verify_call(outcome, verified, program.name, program.peers)
        return outcome

    fingerprint = Fingerprint(program)
    assert isinstance(program.plain_compiler, Request)
    slot = _slot(fingerprint, program.plain_compiler) if fingerprint.store else ""
    # XLA cannot serialize an executable that JAX's cache has loaded, and hosts must all load or all compile.
    if (slot or program.target.spans_hosts) and compiler.SEAM.fault is None:
        program.plain_compiler = program.plain_compiler.past_jax_cache()
    if (store := fingerprint.store) is None:
        outcome = settle(None)
        return Build(outcome.chosen.executable, record_of(outcome), outcome=outcome)

    plan = plans.load(fingerprint)
    if plan and _awaits_race(plan, program.target, call):
        plans.forget(fingerprint)  # whatever the race finds, no later start may load what it has overruled
        plan = None
    known = plan.executables if plan else {}
    executable = load_executable(store, known[slot], program.target) if slot in known and not afresh else None
    if plan and executable and all_load(program.peers, plan.record):
        log.debug("%s is loaded from the cache", program.name)
        program.file(plan.record)
        return Build(executable, plan.record, known[slot])
    outcome = plan.explained(settle(plan.record)) if plan and (program.is_timed or not afresh) else settle(None)
    record, stored_as = record_of(outcome), ""
    if program.is_repeatable(outcome):
        stored_as = _store_executable(store, fingerprint, outcome.chosen, record.name) if slot else ""
        known = known if plan and plan.record.builds_like(record) else {}
        if program.settings.tune and program.settings.tactics:
            program.reread_file()  # tuning has added the program, and the next process will follow that entry
        plans.save(fingerprint, StoredPlan.of(outcome, {**known, slot: stored_as} if stored_as else known))
    return Build(outcome.chosen.executable, record, stored_as, outcome)


def _awaits_race(plan: StoredPlan, target: Target, call: Call | None) -> bool:
    """Whether it was built without one that this call can run."""
    if call is None or plan.race is None or (needed := plan.race.awaits_bytes) is None:
        return False
    return repeating.may_launch(target) and memory.has_room(target, needed) and calls.SEAM.fault is None


def _slot(fingerprint: Fingerprint, request: Request) -> str:
    """Names the untouched program with its build options. Empty if its executable cannot be stored."""
    try:
        if not targets.is_attached(request.target):
            raise Unstorable("its devices only compile")
        if compiler.SEAM.fault and jax.config.jax_compilation_cache_dir:
            raise Unstorable("JAX's own cache may have loaded it")
        if request.calls_python:
            raise Unstorable("it calls back into Python")
        return fingerprint.executable(request.module).digest
    except Unstorable as reason:
        log.info("the executable of %s is not cached: %s", fingerprint.program.name, reason)
        return ""


def _store_executable(store: Store, fingerprint: Fingerprint, chosen: Candidate, name: str) -> str:
    try:
        key, content = fingerprint.executable(chosen.module), serialization.dump_executable(chosen.executable)
        # PTX is a part of the executable.
        payload = object_code.stored_with(store, generated.outside_executable(chosen.module, chosen.target), content)
        return key.digest if store.put(key, name, payload) else ""
    except Unstorable as reason:
        log.info("the executable of %s is not cached: %s", name, reason)
        return ""
