"""The keys of a program's plan and of its executable."""

from dataclasses import dataclass
from functools import cached_property

from jaxlib.mlir import ir

from hlotool.building.program import Program, autotune_folder, store_of
from hlotool.cache import digests
from hlotool.cache.key import Key, digest_of
from hlotool.cache.store import Store, log
from hlotool.driver import partitioning
from hlotool.driver.verification.inspector import checks_on_device
from hlotool.errors import Declined, Unstorable
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.tune.record import Record
from hlotool.xla.devices import environment
from hlotool.xla.intercepting.request import Request


def choice_parts(settings: Settings, filed: Record | None, target: Target) -> dict[str, str]:
    """What decides a plan, besides the program and the machine."""
    pins = "" if filed is None else repr([filed.cache_bytes, sorted(filed.pins.items()), sorted(filed.unknown)])
    # Options that are left at their defaults add nothing, so that plans which were tuned without them are found.
    more = f" only={sorted(settings.only)}" if settings.only else ""
    if settings.kernels is not None and target.smallest_kernel_bytes:
        more += f" kernels={settings.kernels}"
    if checks_on_device(target) and not (settings.tune or filed):
        more += " checked"
    return {
        "options": f"exact={settings.exact} overlap={settings.overlap} strict_tactics={settings.strict_tactics}{more}",
        "tuning": f"{settings.budget:g} s" if settings.tune and filed is None else "off",
        "tactics": pins,
        "tile cache": str(filed.cache_bytes if filed else target.cache_bytes or 0),
    }


def autotune_parts(settings: Settings) -> dict[str, str]:
    folder = settings.tactics and autotune_folder(settings.tactics)
    if not (folder and folder.is_dir()):
        return {}
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {"XLA's autotuning": "".join(digest_of(path.read_bytes()) for path in files)}


@dataclass
class Fingerprint:
    """A program's place in the cache. Its keys raise `Unstorable`."""

    program: Program

    @cached_property
    def store(self) -> Store | None:
        """None if the cache is off, or if the program has no key."""
        try:
            return store if (store := store_of(self.program.settings)) and self._module_parts else None
        except Unstorable as reason:
            log.info("%s is not cached: %s", self.program.name, reason)
            return None

    def plan(self) -> Key:
        choice = choice_parts(self.program.settings, self.program.filed, self.program.target)
        return Key("plan", {**self._module_parts, **choice, **self._machine_parts()})

    def executable(self, module: ir.Module) -> Key:
        """`module` is the program's own or a rewrite of it."""
        parts = self._module_parts
        if module is not self.program.module:
            rules = {"partitioning rules": parts["partitioning rules"]} if "partitioning rules" in parts else {}
            parts = {"program": digests.digest(module, blank_rules=True), **rules}
        return Key("executable", {**parts, "build options": self._build_options, **self._machine_parts()})

    def _machine_parts(self) -> dict[str, str]:
        return {**self._environment, **autotune_parts(self.program.settings)}

    @cached_property
    def _environment(self) -> dict[str, str]:
        return environment.parts(self.program.target, self.program.plain_compiler.options)

    @cached_property
    def _build_options(self) -> str:
        """They say, among much else, which shardings XLA may choose."""
        assert isinstance(self.program.plain_compiler, Request)
        return environment.digest_of_options(self.program.plain_compiler.compile_options)

    @cached_property
    def _module_parts(self) -> dict[str, str]:
        """A module holds only the address of a Python partitioning rule, so the partitioned module is hashed too."""
        program = self.program
        if not partitioning.has_partitioning_callback(program.module):
            return {"program": program.digest}
        try:
            applied = program.partitioned()
        except (Declined, RuntimeError) as reason:
            raise Unstorable(f"its partitioning rules cannot be fingerprinted: {reason}") from None
        return {"program": program.digest, "partitioning rules": digests.digest(applied)}
