"""Settles the tactics of one program, from a tactic file, a stored record, tuning or counts, alike on every host.

Racing, tuning and tactic files are imported where they are used, so that a warm start does not wait for them.
"""

import os
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxlib.mlir import ir

from hlotool import writing
from hlotool.cache import digests
from hlotool.cache.key import digest_of
from hlotool.cache.store import Store
from hlotool.driver import partitioning, pipeline
from hlotool.driver.cost import Candidate, Ranking
from hlotool.driver.counting import Counts
from hlotool.driver.outcome import Outcome, Race, concluded
from hlotool.driver.pipeline import Shortlist
from hlotool.driver.recipe import KERNELS
from hlotool.driver.verification.inspector import Inspector, checks_on_device
from hlotool.driver.workbench import Workbench
from hlotool.errors import FallbackWarning, HlotoolError, TacticError
from hlotool.ir import query
from hlotool.rewrite.common.log import Site, is_schedule, slug
from hlotool.rewrite.passes import rewrite_names
from hlotool.settings import LEAVE, PROGRAM, Settings, is_set
from hlotool.target import Target
from hlotool.tune.record import Pin, Record
from hlotool.xla.compiling import compiler, logs
from hlotool.xla.compiling.compiler import Compiler
from hlotool.xla.custom_calls import generated
from hlotool.xla.devices import environment, targets
from hlotool.xla.devices.peers import Peers
from hlotool.xla.intercepting import calls
from hlotool.xla.intercepting.calls import Call

_PROGRAM_ID_LENGTH = 12  # a part of the tactic file's format
_ONE_OFF = "one off"  # marks a decision that was forced on a job, and that no host may cache
_MEETING_SECONDS = 300  # after which a program runs as written, as it does on a host without hlotool


def store_of(settings: Settings) -> Store | None:
    is_wanted = settings.cache and is_set("HLOTOOL_CACHE", default=True)
    return Store.at(settings.cache_dir) if is_wanted and environment.SEAM.works() else None


def record_of(outcome: Outcome) -> Record:
    sites = {
        ranking.site.key: Pin(
            ranking.site.chosen, ranking.site.name, ranking.site.tactics, ranking.costs, ranking.timed
        )
        for ranking in outcome.sites
    }
    knows = tuple(sorted(map(slug, rewrite_names() - outcome.unknown)))
    return Record(query.module_name(outcome.original.module), outcome.cache_bytes or 0, sites, knows)


def filed_record(settings: Settings, program_id: str, target: Target) -> Record | None:
    """What the user's tactic file has for a program."""
    if settings.tactics is None or (settings.tune and not settings.tactics.exists()):
        return None
    from hlotool.tune.tactic_file import TacticFile

    file = TacticFile.load(settings.tactics)
    file.check_device(target.devices[0].device_kind)
    record = file.records().get(program_id)
    for key, pin in record.sites.items() if record else ():
        file.check_tactic(program_id, key, pin, pin.tactic)
    return record


def peers_of(settings: Settings, program_id: str, target: Target) -> Peers:
    how = "filed" if settings.tactics else "tuned" if settings.tune else "overlap" if settings.overlap else "counted"
    return Peers.of(target, f"{program_id}/{how}")


def all_load(peers: Peers, record: Record) -> bool:
    """Whether every host may use the executable that it has loaded. This one's was built from `record`."""
    if not peers.start(record.to_json(), loaded=record.recipe).loads:
        return False
    return Record.from_json(peers.propose(record.to_json())).builds_like(record)


def autotune_folder(tactics: Path) -> Path:
    return tactics.with_name(f"{tactics.name}.autotune")


def _remove_if_empty(folder: Path) -> None:
    """XLA may have made folders of its own inside."""
    for inner, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(inner)


@dataclass
class Program:
    module: ir.Module
    plain_compiler: Compiler
    settings: Settings
    _has_stray_pins: bool = False
    _partitioned: ir.Module | None = None

    @property
    def target(self) -> Target:
        return self.plain_compiler.target

    @cached_property
    def name(self) -> str:
        return query.module_name(self.module)

    @cached_property
    def digest(self) -> str:
        return digests.digest(self.module, blank_rules=True)

    @cached_property
    def id(self) -> str:
        """Names it in a tactic file. Exact mode has other sites."""
        return digest_of(f"{self.digest} {self.settings.exact}")[:_PROGRAM_ID_LENGTH]

    @cached_property
    def filed(self) -> Record | None:
        return filed_record(self.settings, self.id, self.target) if self.settings.tactics else None

    @cached_property
    def peers(self) -> Peers:
        return peers_of(self.settings, self.id if self.target.spans_hosts else "", self.target)

    @cached_property
    def compiler(self) -> Compiler:
        """On a GPU, it keeps XLA's own choice of kernels beside the tactic file."""
        if self.settings.tactics is None or not self.target.autotunes:
            return self.plain_compiler
        folder = autotune_folder(self.settings.tactics)
        if self.settings.tune and folder.parent.is_dir():
            folder.mkdir(exist_ok=True)
        if not folder.is_dir():
            return self.plain_compiler
        return self.plain_compiler.with_options(environment.autotune_options(folder, self.settings.tune))

    @property
    def is_timed(self) -> bool:
        """Then a stored plan is followed, since choosing again costs time and might end otherwise."""
        return self.settings.tune or checks_on_device(self.target)

    def partitioned(self) -> ir.Module:
        """Partitioning takes a compilation, so the cache key and the rewrites share the result. Raises `Declined`."""
        if self._partitioned is None:
            with logs.held_back(self.target):  # compiling the original gives the same warnings
                self._partitioned = partitioning.partitioned(self.module, self.plain_compiler)
        return self._partitioned

    def reread_file(self) -> None:
        vars(self).pop("filed", None)

    def agreed(self, record: Record) -> Record:
        """What the job uses, given what this process would."""
        return Record.from_json(self.peers.propose(record.to_json()))

    def may_stay_as_written(self) -> bool:
        """Proposes to the other hosts to leave the program alone. False if one has already rewritten it."""
        proposal = {**Record(self.name, 0, {PROGRAM: Pin(LEAVE)}).to_json(), _ONE_OFF: True}
        return Record.from_json(self.peers.propose(proposal)).pins[PROGRAM] == LEAVE

    def settle(self, stored: Record | None = None, call: Call | None = None) -> Outcome:
        """`stored` is what an earlier build with the same settings chose."""
        try:
            outcome = self._settled(stored, call)
            logs.release(outcome.warnings)
            return outcome
        finally:
            if self.settings.tune and self.settings.tactics and self.peers.is_first:
                _remove_if_empty(autotune_folder(self.settings.tactics))

    def _settled(self, stored: Record | None, call: Call | None) -> Outcome:
        if self.settings.tactics and not self.settings.tune and self.filed is None:
            message = (
                f"{self.settings.tactics} has no entry for {self.name} (programs.{self.id}). Tune it into that file"
            )
            if self.settings.strict_tactics:
                raise TacticError(message)
            warnings.warn(f"hlotool: {message}. Choosing by counts.", FallbackWarning, 2)
        own = self._common(self.filed or stored)
        must_tune = self.settings.tune and own is None
        if must_tune and self.settings.tactics and self.peers.is_first:
            writing.check_writable(self.settings.tactics)
        have_met = own is None and self._meet(call)
        decided = None if have_met else self.peers.decision()
        record = Record.from_json(decided) if decided else own
        if record:
            outcome = self._followed(record, call if record is self.filed and stored is None else None)
        else:
            outcome = self._chosen(call, have_met)
        differs = not (agreed := self.agreed(record_of(outcome))).builds_like(record_of(outcome))
        if any(self.peers.gather(differs)) if self.target.autotunes else differs:  # GPUs compile together
            outcome = self._followed(agreed)
            if outcome.is_rewritten != (agreed.pins[PROGRAM] != LEAVE):
                raise HlotoolError(f"this process cannot build {self.name} as the others did: {outcome.failure}")
        overruled = self.filed.pins if self.filed and record is not self.filed else {}
        if any(agreed.pins.get(key, pin) != pin for key, pin in overruled.items()):
            message = f"this job already runs {self.name} with other tactics than {self.settings.tactics} has"
            warnings.warn(f"hlotool: {message}. Keeping those.", FallbackWarning, 2)
        self.file(record_of(outcome))
        return outcome

    def _meet(self, call: Call | None) -> bool:
        """Whether every host is building it now. Only a call or tuning waits for the others: they must come."""
        if self.settings.tune:
            if not (have_met := self.peers.meet()) and not self.peers.decision():
                raise HlotoolError(f"some process did not reach {self.name}. Tuning needs every process of the job.")
            return have_met
        if Inspector.of(self.target, self.peers):  # such hosts compile together in any case
            return not self.peers.decision()
        if not self.peers.are_several or call is None:
            return not self.peers.are_several
        if not (have_met := self.peers.meet(_MEETING_SECONDS)) and not self.peers.decision():
            self.may_stay_as_written()
        return have_met

    def _common(self, own: Record | None) -> Record | None:
        """What every host starts from, whatever its own cache and file hold."""
        if (common := self.peers.start(own and own.to_json()).record) is None:
            return None
        return own if own and own.builds_like(Record.from_json(common)) else Record.from_json(common)

    def is_repeatable(self, outcome: Outcome) -> bool:
        """Whether to cache it. A hit would hide the warning that this build gave."""
        lacks_entry = self.settings.tactics and not self.settings.tune and self.filed is None
        lacks_seam = (compiler.SEAM.is_lost and len(self.target.devices) > 1) or generated.is_lost(self.target)
        was_forced = _ONE_OFF in (self.peers.decision() or ())
        return not (outcome.failure or lacks_entry or lacks_seam or was_forced or self._has_stray_pins)

    def file(self, record: Record) -> None:
        """After tuning, adds the program to the tactic file."""
        if self.settings.tune and self.settings.tactics and self.filed is None and self.peers.is_first:
            from hlotool.tune.tactic_file import editing

            with editing(self.settings.tactics, self.target.devices[0].device_kind) as file:
                file.add(self.id, record)

    def _chosen(self, call: Call | None, have_met: bool) -> Outcome:
        settings, store, start = self.settings, store_of(self.settings), time.monotonic()
        inspector = Inspector.of(self.target, self.peers, store.folder if store else None)
        bench = Workbench(self.module, self.compiler, settings, self.target.cache_bytes, partitioned=self._partitioned)
        if settings.tune:
            from hlotool.tune import descent

            return descent.tune(bench, inspector, self.peers, call, store)
        found = pipeline.shortlist(bench, inspector, self.peers if have_met else None)
        has_schedules = any(map(is_schedule, found.chosen.log.sites)) and targets.is_attached(self.target)
        if all(self.peers.gather(has_schedules)) if inspector else has_schedules and not self.peers.are_several:
            from hlotool.tune import schedules

            found = schedules.applied(found, Counts(bench, inspector), store, self.peers)
        chosen, race = self._raced(found, Counts(bench, inspector), call, have_met, start, not settings.insists)
        return concluded(bench, chosen, found.chosen if found.chosen.log.fired else found.runner_up, race=race)

    def _raced(
        self, found: Shortlist, counts: Counts, call: Call | None, have_met: bool, start: float, on_speed: bool
    ) -> tuple[Candidate, Race | None]:
        has_rivals = bool(found.chosen.log.fired) or (self.target.is_checked and on_speed)
        is_wanted = has_rivals and checks_on_device(self.target)
        if not (all(self.peers.gather(is_wanted)) if have_met else is_wanted):
            return found.chosen, None
        from hlotool.tune import race

        call = call if call and calls.SEAM.works() else None
        return race.run(found, counts, race.Occasion(call, self.peers, have_met, time.monotonic() - start), on_speed)

    def _followed(self, record: Record, call: Call | None = None) -> Outcome:
        """Its results are checked on the `call`, if there is one."""

        def as_recorded(site: Site) -> Ranking:
            pin = record.sites.get(site.key, Pin(site.chosen))
            return Ranking(site, pin.costs, pin.timed)

        cache_bytes, start, race = record.cache_bytes or None, time.monotonic(), None
        bench = Workbench(self.module, self.compiler, self.settings, cache_bytes, record.unknown, self._partitioned)
        try:
            chosen = pinned = pipeline.follow(bench, record.pins, is_binding=record is self.filed)
        except TacticError as error:
            raise TacticError(f"{self.settings.tactics}: programs.{self.id}: {error}") from None
        if call and not self.settings.tune:
            chosen, race = self._raced(
                Shortlist(pinned), Counts(bench), call, have_met=False, start=start, on_speed=False
            )
        outcome = concluded(bench, chosen, pinned, as_recorded, race)
        if record is self.filed:
            self._check_sites(record, outcome)
        return replace(outcome, lost=[])

    def _check_sites(self, record: Record, outcome: Outcome) -> None:
        """Schedules are left out, since another release may build other kernels from the same pins."""
        present = [ranking.site.key for ranking in outcome.sites if not is_schedule(ranking.site.key)]
        where = f"{self.settings.tactics}: programs.{self.id}"
        unpinned = [key for key in present if key not in record.sites]
        if self.settings.strict_tactics and unpinned:
            raise TacticError(f"{where} does not pin: {', '.join(unpinned)}")
        pins = {key: tactic for key, tactic in record.pins.items() if not is_schedule(key)}
        absent = [key for key, tactic in pins.items() if key not in present and (unpinned or tactic != LEAVE)]
        if absent and (outcome.is_rewritten or (not KERNELS.isdisjoint(absent) and record.pins.get(PROGRAM) != LEAVE)):
            self._has_stray_pins = True
            message = f"{where} pins {', '.join(absent)}, which this build lacks. Its sites are: {', '.join(present)}"
            warnings.warn(f"hlotool: {message}", FallbackWarning, 2)
