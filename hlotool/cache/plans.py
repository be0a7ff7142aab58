"""The cache's middle level: what was chosen for a fingerprint."""

import json
from dataclasses import dataclass

from hlotool.cache import sources
from hlotool.cache.key import Key
from hlotool.cache.store import Store
from hlotool.settings import Settings, is_set
from hlotool.tune.record import Record
from hlotool.xla import environment


@dataclass(frozen=True)
class StoredPlan:
    record: Record
    executables: dict[str, str]  # the digest of an entry, for each signature that has been built


def store_of(settings: Settings) -> Store | None:
    is_wanted = settings.cache and is_set("HLOTOOL_CACHE", default=True)
    return Store.at(settings.cache_dir) if is_wanted and environment.SEAM.works() else None


def load(store: Store, key: Key, settings: Settings) -> StoredPlan | None:
    """Another version of hlotool follows what was tuned, but counts and compiles for itself."""
    if (payload := store.get(key)) is None:
        return None
    fields = json.loads(payload)
    record = Record.from_json(fields["record"])
    if fields["hlotool"] == sources.own_digest():
        return StoredPlan(record, fields["executables"])
    return StoredPlan(record, {}) if settings.tune else None


def save(store: Store, key: Key, plan: StoredPlan) -> None:
    fields = {"record": plan.record.to_json(), "hlotool": sources.own_digest(), "executables": plan.executables}
    store.put(key, plan.record.name, json.dumps(fields).encode())
