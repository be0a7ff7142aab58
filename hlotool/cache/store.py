"""A folder of entries. It sees only bytes, and no fault of the disk reaches its caller."""

import contextlib
import logging
import os
import re
import stat
import time
import uuid
import warnings
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from hlotool.cache import entry
from hlotool.cache.entry import Damaged, Header
from hlotool.cache.key import Key
from hlotool.errors import CacheWarning, HlotoolError
from hlotool.settings import is_set
from hlotool.units import format_bytes

log = logging.getLogger("hlotool.cache")

_ENTRY = re.compile(r"[0-9a-f]{64}\.hlotool")
_DRAFT = re.compile(r"[0-9a-f]{32}\.hlotool-draft")
_ATTEMPT = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.hlotool-attempt")  # to launch a kernel
_ABANDONED_SECONDS = 3600
_DEFAULT_CAP = "4G"
_unwritable: set[Path] = set()


def parse_size(text: str) -> int:
    size = re.fullmatch(r"\s*(\d{1,30}(?:\.\d+)?)\s*(?:([KMGT])I?)?B?\s*", text.upper())
    if size is None:
        raise HlotoolError(f"{text!r} is not a size. Write it like 500M or 4G")
    return int(float(size[1]) * 1024 ** " KMGT".index(size[2] or " "))


@dataclass(frozen=True)
class File:
    path: Path
    size: int
    used: float

    @property
    def digest(self) -> str:
        return self.path.stem


def total_of(files: list[File]) -> str:
    return f"{len(files)} {'entry' if len(files) == 1 else 'entries'}, {format_bytes(sum(f.size for f in files))}"


@dataclass(frozen=True)
class Store:
    folder: Path
    cap: int
    shared: bool = False  # whether other users' entries are trusted, and may read these

    @staticmethod
    def at(folder: Path | None) -> "Store":
        chosen = folder or os.environ.get("HLOTOOL_CACHE_DIR") or platformdirs.user_cache_dir("hlotool", False)
        try:
            cap = parse_size(os.environ.get("HLOTOOL_CACHE_SIZE") or _DEFAULT_CAP)
        except HlotoolError as error:
            raise HlotoolError(f"HLOTOOL_CACHE_SIZE: {error}") from None
        return Store(Path(chosen).expanduser().absolute(), cap, is_set("HLOTOOL_CACHE_SHARED"))

    def get(self, key: Key | str) -> bytes | None:
        digest = key if isinstance(key, str) else key.digest
        try:
            _, payload = self.read(digest)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (Damaged, OSError) as error:
            self.reject(digest, str(error) if isinstance(error, Damaged) else f"cannot be read: {error.strerror}")
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path(digest))
        return payload

    def read(self, digest: str) -> tuple[Header, bytes]:
        """Raises `Damaged` or `OSError`."""
        path = self._path(digest)
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise Damaged("is not a file")
        with path.open("rb") as file:
            if not self.shared and hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                raise Damaged("belongs to another user")
            header, payload = entry.read(file, self.cap)
        if header.key.digest != digest:
            raise Damaged("belongs to another key")
        if header.needs and not self._path(header.needs).exists():
            raise Damaged("has lost its executable")
        return header, payload

    def reject(self, digest: str, reason: str) -> None:
        """Removes the entry, so that this is said once."""
        warnings.warn(f"hlotool: the cache entry {self._path(digest)} {reason}. Building anew.", CacheWarning, 2)
        self.remove(self._path(digest))

    def discard(self, key: Key) -> None:
        self.remove(self._path(key.digest))

    def put(self, key: Key, label: str, payload: bytes, needs: str = "") -> bool:
        if len(payload) > self.cap:
            log.info("%s is not stored: it is larger than the whole cache may be", label)
            return False
        draft = self.folder / f"{uuid.uuid4().hex}.hlotool-draft"
        try:
            self.folder.mkdir(0o777 if self.shared else 0o700, parents=True, exist_ok=True)
            mode = 0o666 if self.shared else 0o600
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                entry.write(file, Header(key, label, time.time(), needs), payload)
            os.replace(draft, self._path(key.digest))
        except OSError as error:
            if self.folder not in _unwritable:
                _unwritable.add(self.folder)
                warnings.warn(f"hlotool: cannot write to the cache {self.folder}: {error.strerror}", CacheWarning, 2)
            return False
        finally:
            self.remove(draft)
        if sum(file.size for file in self.files()) > self.cap:
            self.prune(self.cap)
        return self._path(key.digest).exists()

    def files(self, pattern: re.Pattern[str] = _ENTRY) -> list[File]:
        """hlotool's own, most recently used first."""
        found = []
        with contextlib.suppress(OSError), os.scandir(self.folder) as listing:
            for item in listing:
                with contextlib.suppress(OSError):
                    if pattern.fullmatch(item.name) and item.is_file():
                        found.append(File(Path(item.path), item.stat().st_size, item.stat().st_mtime))
        return sorted(found, key=lambda file: -file.used)

    def header(self, file: File) -> Header | None:
        try:
            with file.path.open("rb") as opened:
                return entry.read_header(opened)
        except (Damaged, OSError):
            return None

    def begins_with(self, file: File, start: bytes) -> bool:
        """Of its payload, which is not checked."""
        try:
            with file.path.open("rb") as opened:
                entry.read_header(opened)
                return opened.read(len(start)) == start
        except (Damaged, OSError):
            return False

    def damaged(self) -> list[tuple[File, str]]:
        found = []
        for file in self.files():
            try:
                self.read(file.digest)
            except Damaged as reason:
                found.append((file, str(reason)))
            except OSError as error:
                found.append((file, f"cannot be read: {error.strerror}"))
        return found

    def prune(self, cap: int, unused_since: float = 0) -> list[File]:
        """Removes the least recently used entries, those that needed them, and drafts of writers that died."""
        kept: dict[str, File] = {}
        dropped = [draft for draft in self.files(_DRAFT) if draft.used < time.time() - _ABANDONED_SECONDS]
        total = 0
        for file in self.files():
            total += file.size
            if total <= cap and file.used >= unused_since:
                kept[file.digest] = file
            else:
                dropped.append(file)
        dropped += [file for file in kept.values() if (h := self.header(file)) and h.needs and h.needs not in kept]
        return [file for file in dropped if self.remove(file.path)]

    def clear(self) -> list[File]:
        return [file for file in (*self.files(), *self.files(_DRAFT), *self.files(_ATTEMPT)) if self.remove(file.path)]

    def remove(self, path: Path) -> bool:
        try:
            path.unlink()
        except OSError:
            return False
        return True

    def _path(self, digest: str) -> Path:
        return self.folder / f"{digest}.hlotool"
