"""The tactic file: TOML, with one table for each site. Edits keep the user's comments and order."""

import contextlib
import copy
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from hlotool import writing
from hlotool.errors import TacticError
from hlotool.rewrite.common.log import is_schedule
from hlotool.tune.record import Pin, Record

FORMAT = 1
_LARGEST_BYTES = 16 << 20
_LARGEST_CACHE_BYTES = 1 << 50
_DEEP_KEY = re.compile(r"^[^#\n]*?(?:\.[^.\n=,#]++){32}", re.MULTILINE)  # parsers take its length squared
_PREAMBLE = "# hlotool tactics. To pin another, set a site's `tactic` to one of its `choices`.\n"
_COSTS = {True: "timed_seconds", False: "counted_cost"}
_KINDS = {str: "text in quotes", int: "a whole number", list: "a list", dict: "a table"}


class TacticFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self._text = path, text
        if deep := _DEEP_KEY.search(text):
            line = text.count("\n", 0, deep.start()) + 1
            raise TacticError(f"{path}:{line}: this key has too many parts for a tactic file")
        try:
            self._saved = tomllib.loads(text)
            self._fields = copy.deepcopy(self._saved)
        except RecursionError:
            raise TacticError(f"{path} nests too deeply for a tactic file") from None
        except ValueError as error:
            raise TacticError(f"{path} is not valid TOML: {error}") from None

    @staticmethod
    def new(path: Path, device: str) -> "TacticFile":
        file = TacticFile(path, _PREAMBLE)
        file._fields.update(format=FORMAT, device=device)
        return file

    @staticmethod
    def load(path: Path) -> "TacticFile":
        """Raises unless the whole file is valid."""
        try:
            with path.open("rb") as file:
                content = file.read(_LARGEST_BYTES + 1)
            if len(content) > _LARGEST_BYTES:
                raise TacticError(f"{path} is larger than a tactic file can be")
            loaded = TacticFile(path, content.decode(json.detect_encoding(content)))
        except OSError as error:
            raise TacticError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise TacticError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
        loaded.records()
        return loaded

    @property
    def device(self) -> str:
        return self._fields["device"]

    def check_device(self, device: str) -> None:
        if self.device != device:
            raise TacticError(
                f'{self.path} has device = "{self.device}", and this build is for "{device}". '
                "Tune into another file, or change that line to use these tactics here."
            )

    def records(self, check_tactics: bool = False) -> dict[str, Record]:
        fields = self._fields
        if (version := self._field(fields, "format", int, "")) != FORMAT:
            raise TacticError(f"{self.path} has format = {version}, and this hlotool reads {FORMAT}. Upgrade hlotool.")
        self._field(fields, "device", str, "")
        self._check_tables(fields, "programs", "")
        programs = self._field(fields, "programs", dict, "", {})
        records = {name: self._record(self._field(programs, name, dict, "programs."), name) for name in programs}
        for program, record in records.items() if check_tactics else ():
            for key, pin in record.sites.items():
                self.check_tactic(program, key, pin, pin.tactic)
        return records

    def check_tactic(self, program: str, key: str, pin: Pin, tactic: str) -> None:
        if pin.choices and tactic not in pin.choices and not is_schedule(key):
            choices = ", ".join(pin.choices)
            raise TacticError(f'{self.path}: "{tactic}" is no tactic of {program}/{key}. Choose from: {choices}')

    def set_tactic(self, program: str, key: str, tactic: str) -> None:
        self._fields["programs"][program]["sites"][key]["tactic"] = tactic

    def add(self, program: str, record: Record) -> None:
        """Sites that the file already has keep their entry."""
        programs = self._fields.setdefault("programs", {})
        knows = {} if record.knows is None else {"knows": list(record.knows)}
        known = programs.setdefault(program, {"name": record.name, "cache_bytes": record.cache_bytes, **knows})
        for key, pin in record.sites.items():
            entry: dict[str, Any] = {"name": pin.name, "tactic": pin.tactic, "choices": list(pin.choices)}
            if pin.costs:
                entry[_COSTS[pin.timed]] = {tactic: float(f"{cost:.4g}") for tactic, cost in pin.costs.items()}
            known.setdefault("sites", {}).setdefault(key, entry)

    def save(self) -> None:
        """The new text is read back first, because tomlkit misplaces additions among dotted keys."""
        wanted = self.records()
        try:
            document = tomlkit.parse(self._text)
            _apply_changes(document, self._saved, self._fields)
            text = tomlkit.dumps(document)
            is_faithful = TacticFile(self.path, text).records() == wanted
        except (TOMLKitError, TacticError, ValueError, LookupError, RecursionError):
            is_faithful = False
        if not is_faithful:
            raise TacticError(
                f"{self.path} is laid out in a way that hlotool cannot edit, and is unchanged. "
                f"Make a copy in the usual layout with: hlotool tactics merge {self.path} -o NEW_FILE"
            )
        writing.write_text(self.path, text)

    def _check_tables(self, fields: Mapping[str, Any], only: str, where: str) -> None:
        """A misspelled table would drop its pins unnoticed."""
        for name, value in fields.items():
            if isinstance(value, dict) and name != only:
                raise TacticError(f"{self.path}: {where}{name} is an unknown table. Did you mean {where}{only}?")

    def _record(self, fields: Mapping[str, Any], program: str) -> Record:
        where = f"programs.{program}."
        self._check_tables(fields, "sites", where)
        sites = self._field(fields, "sites", dict, where, {})
        pins = {
            key: self._pin(self._field(sites, key, dict, f"{where}sites."), f"{where}sites.{key}.") for key in sites
        }
        cache_bytes = self._field(fields, "cache_bytes", int, where)
        if not 0 <= cache_bytes <= _LARGEST_CACHE_BYTES:
            raise TacticError(f"{self.path}: {where}cache_bytes must lie between 0 and {_LARGEST_CACHE_BYTES}")
        knows = tuple(map(str, self._field(fields, "knows", list, where))) if "knows" in fields else None
        return Record(self._field(fields, "name", str, where, ""), cache_bytes, pins, knows)

    def _pin(self, fields: Mapping[str, Any], where: str) -> Pin:
        timed = _COSTS[True] in fields
        costs = self._field(fields, _COSTS[timed], dict, where, {})
        return Pin(
            self._field(fields, "tactic", str, where),
            self._field(fields, "name", str, where, ""),
            tuple(map(str, self._field(fields, "choices", list, where, []))),
            {
                tactic: float(cost)
                for tactic, cost in costs.items()
                if isinstance(cost, int | float) and 0 <= cost < 1e30
            },
            timed,
        )

    def _field(self, fields: Mapping[str, Any], name: str, kind: type, where: str, default: Any = None) -> Any:
        value = fields.get(name, default)
        if type(value) is not kind:
            problem = "is missing" if value is None else f"must be {_KINDS[kind]}"
            raise TacticError(f"{self.path}: {where}{name} {problem}")
        return value


@contextlib.contextmanager
def editing(path: Path, device: str | None = None) -> Iterator[TacticFile]:
    """Saves on leaving. With `device`, a missing file is made. Other processes wait, so that no edit is lost."""
    lock = filelock.SoftFileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=30)
    except filelock.Timeout:
        raise TacticError(f"{path} is being edited. If it is not, delete {lock.lock_file}") from None
    except OSError as error:
        raise TacticError(f"cannot write {path}: {error.strerror}") from None
    try:
        file = TacticFile.new(path, device) if device and not path.exists() else TacticFile.load(path)
        file.check_device(device or file.device)
        yield file
        file.save()
    finally:
        lock.release()


def _apply_changes(table: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Writes only the keys that were added or changed, so that tomlkit keeps the rest as it was typed."""
    for key, value in new.items():
        if key in old and isinstance(value, dict):
            if value != old[key]:
                _apply_changes(table[key], old[key], value)
        elif key not in old or [value] != [old[key]]:  # in a list, a NaN equals itself
            table[key] = _as_toml(value, isinstance(table, InlineTable))


def _as_toml(value: Any, inline: bool) -> Any:
    """Tables of costs are written inline."""
    if not isinstance(value, dict):
        return value
    only_tables = all(isinstance(inner, dict) for inner in value.values())
    table = tomlkit.inline_table() if inline else tomlkit.table(is_super_table=bool(value) and only_tables)
    table.update({key: _as_toml(inner, inline or key in _COSTS.values()) for key, inner in value.items()})
    return table
