"""Stores the plan of a program: the tactics that were chosen, and the executables built from them."""

import json
from dataclasses import asdict, dataclass, field, replace

from hlotool.building.fingerprint import Fingerprint
from hlotool.building.program import record_of
from hlotool.cache import sources
from hlotool.driver.outcome import Outcome, Race
from hlotool.rewrite.common.log import Event
from hlotool.tune.record import Record


@dataclass(frozen=True)
class StoredPlan:
    record: Record
    executables: dict[str, str]  # the digest of an entry, for each signature that has been built
    # What only the search finds, for reports. Source lines are left out, since a plan outlives them.
    lost: list[tuple[str, str]] = field(default_factory=list)
    declined: list[tuple[str, str]] = field(default_factory=list)
    race: Race | None = None

    @staticmethod
    def of(outcome: Outcome, executables: dict[str, str]) -> "StoredPlan":
        declined = dict.fromkeys((event.rewrite, event.text) for event in outcome.declined)
        return StoredPlan(record_of(outcome), executables, outcome.lost, list(declined), outcome.race)

    def explained(self, outcome: Outcome) -> Outcome:
        """Adds the search's reasons to an outcome that only followed this plan."""
        known = {(event.rewrite, event.text) for event in outcome.declined}
        others = [Event(*reason, "") for reason in self.declined if reason not in known]
        return replace(outcome, lost=outcome.lost or self.lost, declined=[*outcome.declined, *others], race=self.race)


def load(fingerprint: Fingerprint) -> StoredPlan | None:
    """A plan that another version of hlotool stored is used only if it was tuned, and without its executables."""
    if fingerprint.store is None or (payload := fingerprint.store.get(fingerprint.plan())) is None:
        return None
    fields = json.loads(payload)
    record = Record.from_json(fields["record"])
    if fields["hlotool"] == sources.own_digest():
        lost, declined = ([(name, why) for name, why in fields.get(key, ())] for key in ("lost", "declined"))
        return StoredPlan(record, fields["executables"], lost, declined, Race.from_json(fields["race"]))
    return StoredPlan(record, {}) if fingerprint.program.settings.tune else None


def save(fingerprint: Fingerprint, plan: StoredPlan) -> None:
    fields = {"record": plan.record.to_json(), "hlotool": sources.own_digest(), "executables": plan.executables}
    reasons = {"lost": plan.lost, "declined": plan.declined, "race": plan.race and asdict(plan.race)}
    if fingerprint.store:
        fingerprint.store.put(fingerprint.plan(), plan.record.name, json.dumps({**fields, **reasons}).encode())


def forget(fingerprint: Fingerprint) -> None:
    if fingerprint.store:
        fingerprint.store.discard(fingerprint.plan())
