"""Builds a before and after through the cache, for a program that is to be shown or saved and not run."""

import io
import json
from dataclasses import asdict, dataclass, replace
from types import SimpleNamespace
from typing import Any

from jaxlib.mlir import ir

from hlotool.building import plans
from hlotool.building.fingerprint import Fingerprint
from hlotool.building.plans import StoredPlan
from hlotool.building.program import Program, record_of
from hlotool.cache import digests, sources
from hlotool.cache.key import Key
from hlotool.driver.cost import Adjustments, Candidate, Ranking
from hlotool.driver.outcome import Outcome, Race
from hlotool.rewrite.common.log import Event, Log, Site
from hlotool.xla.compiling import logs
from hlotool.xla.compiling.compiler import Compiler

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
    fingerprint = Fingerprint(program)
    if not program.target.spans_hosts and (found := stored(fingerprint)):  # hosts must compile alike
        program.file(record_of(found))
        return found
    plan = plans.load(fingerprint)
    # A search in which nothing fired compiles no candidate, and it alone finds the lines of what declined.
    spares_compiles = plan and (plan.record.recipe or plan.lost) and not program.target.spans_hosts
    if plan and (program.is_timed or spares_compiles):
        outcome = plan.explained(program.settle(plan.record))
    else:
        outcome = program.settle()
    if plan is None and program.is_repeatable(outcome):
        plans.save(fingerprint, StoredPlan.of(outcome, {}))
    save(fingerprint, outcome)
    return outcome


def runnable(candidate: Candidate, compiler: Compiler) -> Candidate:
    """One that was restored has to be compiled again."""
    if not isinstance(candidate.executable, _Described):
        return candidate
    with logs.held_back(candidate.target):  # its first compilation has told of them
        return replace(candidate, executable=compiler.compile(candidate.module))


def stored(fingerprint: Fingerprint) -> Outcome | None:
    payload = fingerprint.store and fingerprint.store.get(_key(fingerprint))
    if not payload:
        return None
    found, plan = restored(payload, fingerprint.program), plans.load(fingerprint)
    return None if plan and plan.race != found.race else found  # a call has raced it since


def save(fingerprint: Fingerprint, outcome: Outcome) -> None:
    if fingerprint.store and fingerprint.program.is_repeatable(outcome) and (payload := dumped(outcome)):
        fingerprint.store.put(_key(fingerprint), fingerprint.program.name, payload)


def _key(fingerprint: Fingerprint) -> Key:
    """The plan's key plus source locations, because the stored module and its messages name source lines."""
    locations = digests.bytecode_digest(fingerprint.program.module.operation)
    return Key("outcome", {**fingerprint.plan().parts, "source locations": locations, "hlotool": sources.own_digest()})


class _Bounded(io.BytesIO):
    """Stops growing where a copy of a module's constants would strain the memory."""

    overflowed = False

    def write(self, content: Any, /) -> int:
        self.overflowed |= self.tell() + len(content) > _LARGEST_BYTES
        return len(content) if self.overflowed else super().write(content)


def dumped(outcome: Outcome) -> bytes | None:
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
        "failure": outcome.failure,
        "unknown": sorted(outcome.unknown),
        "race": outcome.race and asdict(outcome.race),
        "spared_warnings": outcome.spared_warnings,
        "costs": asdict(outcome.chosen.adjustments),
    }
    file = _Bounded()
    file.write(json.dumps(fields).encode() + b"\n")
    if outcome.is_rewritten:
        outcome.chosen.module.operation.write_bytecode(file)
    return None if file.overflowed else file.getvalue()


def restored(payload: bytes, program: Program) -> Outcome:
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
        module = ir.Module.parse(bytecode, program.module.context)
        chosen = Candidate(module, _Described(*after), program.target, fired, Adjustments(**fields["costs"]))
    lost = [(name, reason) for name, reason in fields["lost"]]
    declined = [Event(**event) for event in fields["declined"]]
    built = fields["cache_bytes"], frozenset(fields["unknown"]), Race.from_json(fields["race"])
    spared = fields.get("spared_warnings", [])
    return Outcome(original, chosen, lost, declined, fields["failure"], rankings, *built, spared_warnings=spared)
