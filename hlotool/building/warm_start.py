"""Finds an executable with no tracing, by a version, the function, the call and the source files of its last trace."""

import json
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hlotool.building.executable import load_executable
from hlotool.building.fingerprint import autotune_parts, choice_parts
from hlotool.building.program import all_load, filed_record, peers_of
from hlotool.cache import sources
from hlotool.cache.key import Key
from hlotool.cache.store import Store
from hlotool.errors import CacheWarning, Unstorable
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.tune.record import Record
from hlotool.xla.compiling.serialization import Calling
from hlotool.xla.devices import environment, peers, targets
from hlotool.xla.intercepting import describe, dispatch
from hlotool.xla.intercepting.signature import Signature


@dataclass(frozen=True)
class Built:
    """What a warm start must know of a build."""

    name: str
    program_id: str
    record: Record
    executable: str  # the digest of its entry, if it was stored
    target: Target


@dataclass
class WarmStart:
    """Its methods raise `Unstorable`."""

    jitted: Any
    signature: Signature
    version: str
    settings: Settings
    store: Store

    def load(self) -> dispatch.Miss | None:
        """It takes the dynamic arguments alone."""
        if (found := self._find()) is None:
            return None
        built, calling = found
        if built.target.spans_hosts and not peers.SEAM.works():
            return None
        if (executable := load_executable(self.store, built.executable, built.target)) is None:
            return None
        miss = calling.miss(executable, self.signature.tree)
        return miss if all_load(peers_of(self.settings, built.program_id, built.target), built.record) else None

    def save(self, built: Built, calling: Calling, files: dict[str, str]) -> None:
        if not built.executable:
            raise Unstorable("its executable is not stored")
        names = sources.names_of(files)
        fields = {
            "program_id": built.program_id,
            "record": built.record.to_json(),
            "executable": built.executable,
            "parts": self._machine_parts(built),  # these depend on the devices that the trace chose
            "devices": [built.target.devices[0].platform, [device.id for device in built.target.devices]],
        }
        payload = json.dumps(fields).encode() + b"\n" + calling.dumped()
        self.store.put(Key("sources", self._parts), built.name, json.dumps(names).encode())
        self.store.put(self._key(names), built.name, payload, needs=built.executable)

    def check(self, built: Built, calling: Calling) -> None:
        """Warns if a warm start would have run something other than what was just traced."""
        if (found := self._find()) is None:
            return
        traced = Calling.loaded(calling.dumped(), built.target)
        if (found[0].executable, found[1].description()) != (built.executable, traced.description()):
            message = f'{built.name} now traces to another program than version="{self.version}" had stored'
            warnings.warn(f"hlotool: {message}. Something that its key cannot see changed.", CacheWarning, 2)

    def _find(self) -> tuple[Built, Calling] | None:
        names = self.store.get(Key("sources", self._parts))
        if names is None or (payload := self.store.get(self._key(json.loads(names)))) is None:
            return None
        header, _, calling = payload.partition(b"\n")
        fields = json.loads(header)
        platform, ids = fields["devices"]
        by_id = {device.id: device for device in targets.attached(platform)}
        if not by_id.keys() >= set(ids):
            return None
        record, target = Record.from_json(fields["record"]), Target.of(tuple(by_id[id_] for id_ in ids))
        built = Built(record.name, fields["program_id"], record, fields["executable"], target)
        if self._machine_parts(built) != fields["parts"]:
            return None
        try:
            return built, Calling.loaded(calling, target)
        except Exception:  # such as a class among the results that has since moved
            return None

    def _key(self, names: list[str]) -> Key:
        return Key("warm start", {**self._parts, **sources.parts(names)})

    def _machine_parts(self, built: Built) -> dict[str, str]:
        filed = filed_record(self.settings, built.program_id, built.target)
        choice = choice_parts(self.settings, filed, built.target)
        return {**choice, **environment.parts(built.target, {}), **autotune_parts(self.settings)}

    @cached_property
    def _parts(self) -> dict[str, str]:
        values = {"function": self.jitted, **self.signature.parts()}
        described = {name: describe.describe(value) for name, value in values.items()}
        options = f"exact={self.settings.exact} overlap={self.settings.overlap} tune={self.settings.tune}"
        options += f" kernels={self.settings.kernels}"
        job = environment.job_parts()
        return {"version": self.version, **described, "options": options, **job, "hlotool": sources.own_digest()}
