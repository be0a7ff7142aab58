"""Stores the plan of a program: the tactics that were chosen, and the executables built from them."""

import json
from dataclasses import dataclass

from hlotool.cache import sources
from hlotool.cache.fingerprint import Fingerprint
from hlotool.tune.record import Record


@dataclass(frozen=True)
class StoredPlan:
    record: Record
    executables: dict[str, str]  # the digest of an entry, for each signature that has been built


def load(fingerprint: Fingerprint) -> StoredPlan | None:
    """A plan that another version of hlotool stored is used only if it was tuned, and without its executables."""
    if fingerprint.store is None or (payload := fingerprint.store.get(fingerprint.plan())) is None:
        return None
    fields = json.loads(payload)
    record = Record.from_json(fields["record"])
    if fields["hlotool"] == sources.own_digest():
        return StoredPlan(record, fields["executables"])
    return StoredPlan(record, {}) if fingerprint.program.settings.tune else None


def save(fingerprint: Fingerprint, plan: StoredPlan) -> None:
    fields = {"record": plan.record.to_json(), "hlotool": sources.own_digest(), "executables": plan.executables}
    if fingerprint.store:
        fingerprint.store.put(fingerprint.plan(), plan.record.name, json.dumps(fields).encode())
