"""The keys of a program's plan and of its executable."""

from functools import cached_property

from jaxlib.mlir import ir

from hlotool.cache import digests
from hlotool.cache.key import Key, digest_of
from hlotool.cache.store import log
from hlotool.driver import partitioning
from hlotool.errors import Declined, Unstorable
from hlotool.settings import Settings
from hlotool.target import Target
from hlotool.tune.program import Program, autotune_folder
from hlotool.tune.record import Record
from hlotool.xla import environment
from hlotool.xla.request import Request


def choice_parts(settings: Settings, filed: Record | None, target: Target) -> dict[str, str]:
    """What decides a plan, besides the program and the machine."""
    pins = "" if filed is None else repr([filed.cache_bytes, sorted(filed.pins.items())])
    only = f" only={sorted(settings.only)}" if settings.only else ""
    return {
        "options": f"exact={settings.exact} overlap={settings.overlap} strict_tactics={settings.strict_tactics}{only}",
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


class Fingerprint:
    """Its keys raise `Unstorable`."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def plan(self) -> Key:
        program = self._program
        choice = choice_parts(program.settings, program.filed, program.target)
        return Key("plan", {**self._module_parts, **choice, **self._machine_parts()})

    def plan_if_storable(self) -> Key | None:
        try:
            return self.plan()
        except Unstorable as reason:
            log.info("%s is not cached: %s", self._program.name, reason)
            return None

    def executable(self, module: ir.Module) -> Key:
        """`module` is the program's own or a rewrite of it."""
        program = self._program
        parts = self._module_parts
        if module is not program.module:
            rules = {"partitioning rules": parts["partitioning rules"]} if "partitioning rules" in parts else {}
            parts = {"program": digests.digest(module, blank_rules=True), **rules}
        return Key("executable", {**parts, "build options": self._build_options, **self._machine_parts()})

    def _machine_parts(self) -> dict[str, str]:
        return {**self._environment, **autotune_parts(self._program.settings)}

    @cached_property
    def _environment(self) -> dict[str, str]:
        return environment.parts(self._program.target, self._program.plain_compiler.options)

    @cached_property
    def _build_options(self) -> str:
        """They say, among much else, which shardings XLA may choose."""
        assert isinstance(self._program.plain_compiler, Request)
        return environment.digest_of_options(self._program.plain_compiler.compile_options)

    @cached_property
    def _module_parts(self) -> dict[str, str]:
        """The address of a rule says nothing about it, so the program is hashed with its rules applied too."""
        program = self._program
        if not partitioning.has_partitioning_callback(program.module):
            return {"program": program.digest}
        try:
            applied = program.partitioned()
        except (Declined, RuntimeError) as reason:
            raise Unstorable(f"its partitioning rules cannot be fingerprinted: {reason}") from None
        return {"program": program.digest, "partitioning rules": digests.digest(applied)}
