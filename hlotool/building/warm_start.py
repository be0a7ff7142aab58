"""Finds an executable with no tracing, by a version, the function, the call and the source files of its last trace."""

import json
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hlotool.building.executable import Build, load_executable
from hlotool.building.fingerprint import autotune_parts, choice_parts
from hlotool.building.program import Program, filed_record, peers_of
from hlotool.cache import sources
from hlotool.cache.key import Key
from hlotool.cache.store import Store
from hlotool.errors import CacheWarning, Unstorable
from hlotool.settings import Settings
from hlotool.tactics.record import Record
from hlotool.xla import describe, environment, serialization, targets
from hlotool.xla.calls import Call, Loaded
from hlotool.xla.targets import Target


@dataclass(frozen=True)
class _Stored:
    program_id: str
    record: Record
    executable: str
    parts: dict[str, str]  # of the machine and the settings, which depend on the devices that the trace chose
    devices: tuple[str, tuple[int, ...]]
    signature: bytes  # the tree of results, and the constants


@dataclass
class WarmStart:
    """Its methods raise `Unstorable`."""

    call: Call
    version: str
    settings: Settings
    store: Store

    def load(self) -> Loaded | None:
        if (found := self._find()) is None:
            return None
        stored, target = found
        peers = peers_of(self.settings, stored.program_id, target)
        if not Record.from_json(peers.propose(stored.record.to_json())).builds_like(stored.record):
            return None
        if (executable := load_executable(self.store, stored.executable, target)) is None:
            return None
        try:
            out_tree, constants = serialization.loads(stored.signature, target)
        except Exception:  # such as a class among the results that has since moved
            return None
        return Loaded.of(executable, out_tree, constants)

    def save(self, program: Program, build: Build, files: dict[str, str]) -> None:
        if not build.stored_as:
            raise Unstorable("its executable is not stored")
        if self.call.closed_over:
            raise Unstorable("it closes over a mutable array")
        names = sources.names_of(files)
        fields = {
            "program_id": program.id,
            "record": build.record.to_json(),
            "executable": build.stored_as,
            "parts": self._machine_parts(program.id, program.target),
            "devices": [program.target.platform, [device.id for device in program.target.devices]],
        }
        payload = json.dumps(fields).encode() + b"\n" + self._signature()
        self.store.put(Key("sources", self._parts), program.name, json.dumps(names).encode())
        self.store.put(self._key(names), program.name, payload, needs=build.stored_as)

    def check(self, program: Program, build: Build) -> None:
        """Warns if a warm start would have run something other than what was just traced."""
        if (found := self._find()) is None:
            return
        stored, target = found
        kept = describe.describe(serialization.loads(stored.signature, target))
        if (stored.executable, kept) != (
            build.stored_as,
            describe.describe(serialization.loads(self._signature(), target)),
        ):
            message = f'{program.name} now traces to another program than version="{self.version}" had stored'
            warnings.warn(f"hlotool: {message}. Something that its key cannot see changed.", CacheWarning, 2)

    def _signature(self) -> bytes:
        return serialization.dumps((self.call.out_tree, [_on_host(constant) for constant in self.call.constants]))

    def _find(self) -> tuple[_Stored, Target] | None:
        names = self.store.get(Key("sources", self._parts))
        if names is None or (payload := self.store.get(self._key(json.loads(names)))) is None:
            return None
        header, _, signature = payload.partition(b"\n")
        fields = json.loads(header)
        stored = _Stored(**{**fields, "record": Record.from_json(fields["record"])}, signature=signature)
        platform, ids = stored.devices
        by_id = {device.id: device for device in targets.attached(platform)}
        if not by_id.keys() >= set(ids):
            return None
        target = Target(tuple(by_id[id_] for id_ in ids))
        return (stored, target) if self._machine_parts(stored.program_id, target) == stored.parts else None

    def _key(self, names: list[str]) -> Key:
        return Key("warm start", {**self._parts, **sources.parts(names)})

    def _machine_parts(self, program_id: str, target: Target) -> dict[str, str]:
        filed = filed_record(self.settings, program_id, target)
        choice = choice_parts(self.settings, filed, target)
        return {**choice, **environment.parts(target, {}), **autotune_parts(self.settings)}

    @cached_property
    def _parts(self) -> dict[str, str]:
        described = {name: describe.describe(value) for name, value in self.call.identity().items()}
        options = f"exact={self.settings.exact} overlap={self.settings.overlap} tune={self.settings.tune}"
        job = environment.job_parts()
        return {"version": self.version, **described, "options": options, **job, "hlotool": sources.own_digest()}


def _on_host(constant: Any) -> Any:
    if not getattr(constant, "is_fully_addressable", True):
        raise Unstorable("it closes over an array that this process cannot read")
    try:
        return np.array(constant)
    except TypeError:  # PRNG keys
        return constant
