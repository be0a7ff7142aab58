"""Builds the executable of a lowered function through the cache: first its plan is looked up, then its executable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hlotool.building import plans
from hlotool.building.fingerprint import Fingerprint
from hlotool.building.plans import StoredPlan
from hlotool.building.program import Program, record_of
from hlotool.cache.store import Store, log
from hlotool.errors import Unstorable, first_line
from hlotool.pipeline import Outcome
from hlotool.tactics.record import Record
from hlotool.xla import serialization, singletons
from hlotool.xla.compiler import LoweredCompiler
from hlotool.xla.targets import Target

singletons.pickle_by_name()


@dataclass(frozen=True)
class Build:
    compiled: Any
    record: Record
    stored_as: str = ""  # the digest of its executable's entry


def load_executable(store: Store, digest: str, target: Target) -> Any:
    if (payload := store.get(digest)) is None:
        return None
    try:
        return serialization.load_executable(payload, target)
    except Exception as error:
        store.reject(digest, f"cannot be loaded: {first_line(error)}")
        return None


def build(
    program: Program, arguments: Sequence[Any] | None = None, check: Callable[[Outcome], None] | None = None
) -> Build:
    """`arguments` are those of a call, for tuning. A `check` needs the original too, so both are compiled."""

    def settle(stored: Record | None) -> Outcome:
        outcome = program.settle(stored, arguments)
        if check:
            check(outcome)
        return outcome

    compiler, store, fingerprint = program.plain_compiler, plans.store_of(program.settings), Fingerprint(program)
    assert isinstance(compiler, LoweredCompiler)
    key = fingerprint.plan_if_storable() if store else None
    if store is None or key is None:
        outcome = settle(None)
        return Build(outcome.chosen.executable, record_of(outcome))

    plan, slot = plans.load(store, key, program.settings), _slot(program, fingerprint)
    known = plan.executables if plan else {}
    may_load = plan is not None and program.agreed(plan.record).builds_like(plan.record) and not check
    if plan and may_load and slot in known and (executable := load_executable(store, known[slot], program.target)):
        log.debug("%s is loaded from the cache", program.name)
        program.file(plan.record)
        return Build(compiler.with_executable(executable), plan.record, known[slot])
    outcome = settle(plan.record if plan else None)
    record, stored_as = record_of(outcome), ""
    if program.is_repeatable(outcome):
        stored_as = _store_executable(store, fingerprint, outcome, record.name) if slot else ""
        known = known if plan and plan.record.builds_like(record) else {}
        if program.settings.tune and program.settings.tactics:
            program.reread_file()  # tuning has added the program, and the next process will follow that entry
        plans.save(store, fingerprint.plan(), StoredPlan(record, {**known, slot: stored_as} if stored_as else known))
    return Build(outcome.chosen.executable, record, stored_as)


def _slot(program: Program, fingerprint: Fingerprint) -> str:
    """Names the untouched program with its signature. Empty if its executable cannot be stored."""
    assert isinstance(program.plain_compiler, LoweredCompiler)
    try:
        if not program.target.is_attached:
            raise Unstorable("its devices only compile")
        serialization.check_storable(program.plain_compiler.lowered)
        return fingerprint.executable(program.module).digest
    except Unstorable as reason:
        log.info("the executable of %s is not cached: %s", program.name, reason)
        return ""


def _store_executable(store: Store, fingerprint: Fingerprint, outcome: Outcome, name: str) -> str:
    try:
        key = fingerprint.executable(outcome.chosen.module)
        return key.digest if store.put(key, name, serialization.dump_executable(outcome.chosen.executable)) else ""
    except Unstorable as reason:
        log.info("the executable of %s is not cached: %s", name, reason)
        return ""
