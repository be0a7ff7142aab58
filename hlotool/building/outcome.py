"""Builds a before and after through the cache, for a program that is to be shown or saved and not run."""

import io
import json
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any

from jaxlib.mlir import ir

from hlotool.building import plans
from hlotool.building.fingerprint import Fingerprint
from hlotool.building.plans import StoredPlan
from hlotool.building.program import Program, record_of
from hlotool.cache import program as digests
from hlotool.cache import sources
from hlotool.cache.key import Key
from hlotool.pipeline import Outcome
from hlotool.rewrite.log import Event, Log, Site
from hlotool.tuning import Candidate, Ranking

_LARGEST_BYTES = 128 << 20


@dataclass(frozen=True)
class _Described:
    """Stands for an executable that is only counted."""

    text: str
    sizes: dict[str, int]

    def as_text(self) -> str:
        return self.text

    def memory_analysis(self) -> Any:
        return SimpleNamespace(**self.sizes)


def build(program: Program) -> Outcome:
    store = plans.store_of(program.settings)
    plan_key = Fingerprint(program).plan_if_storable() if store else None
    if store is None or plan_key is None:
        return program.settle()

    # A plan serves the program wherever it lies, but the module and its messages name source lines.
    own = {"source locations": digests.located_digest(program.module), "hlotool": sources.own_digest()}
    key = Key("outcome", {**plan_key.parts, **own})
    if payload := store.get(key):
        outcome = _restored(payload, program)
        program.file(record_of(outcome))
        return outcome
    plan = plans.load(store, plan_key, program.settings)
    outcome = program.settle(plan.record if plan and program.settings.tune else None)
    if program.is_repeatable(outcome):
        if plan is None:
            plans.save(store, plan_key, StoredPlan(record_of(outcome), {}))
        if payload := _dumped(outcome):
            store.put(key, program.name, payload)
    return outcome


class _Bounded(io.BytesIO):
    """Stops growing where a copy of a module's constants would strain the memory."""

    overflowed = False

    def write(self, content: Any, /) -> int:
        self.overflowed |= self.tell() + len(content) > _LARGEST_BYTES
        return len(content) if self.overflowed else super().write(content)


def _dumped(outcome: Outcome) -> bytes | None:
    def described(candidate: Candidate) -> list[Any]:
        sizes = candidate.executable.memory_analysis()
        return [candidate.text, {name: getattr(sizes, name) for name in dir(sizes) if name.endswith("_in_bytes")}]

    fields = {
        "executables": [described(outcome.original), outcome.is_rewritten and described(outcome.chosen)],
        "fired": [asdict(event) for event in outcome.chosen.log.fired],
        "declined": [asdict(event) for event in outcome.declined],
        "lost": outcome.lost,
        "sites": [asdict(ranking) for ranking in outcome.sites],
        "cache_bytes": outcome.cache_bytes,
    }
    file = _Bounded()
    file.write(json.dumps(fields).encode() + b"\n")
    if outcome.is_rewritten:
        outcome.chosen.module.operation.write_bytecode(file)
    return None if file.overflowed else file.getvalue()


def _restored(payload: bytes, program: Program) -> Outcome:
    header, _, bytecode = payload.partition(b"\n")
    fields = json.loads(header)
    rankings = [
        Ranking(Site(**{**entry["site"], "tactics": tuple(entry["site"]["tactics"])}), entry["costs"], entry["timed"])
        for entry in fields["sites"]
    ]
    before, after = fields["executables"]
    chosen = original = Candidate(program.module, _Described(*before), program.target)
    if after:
        sites = {ranking.site.key: ranking.site for ranking in rankings[1:]}
        fired = Log(fired=[Event(**event) for event in fields["fired"]], sites=sites)
        chosen = Candidate(ir.Module.parse(bytecode, program.module.context), _Described(*after), program.target, fired)
    lost = [(name, reason) for name, reason in fields["lost"]]
    declined = [Event(**event) for event in fields["declined"]]
    return Outcome(original, chosen, lost, declined, None, rankings, fields["cache_bytes"])
