"""The file of one entry: a line with the format's version, a checksum of the rest, a line of JSON, and the payload."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from typing import BinaryIO

from hlotool.cache.key import Key

FORMAT = 1
_MAGIC = b"hlotool cache entry "
_LONGEST_LINE = 1 << 22
_NEEDED = re.compile(r"(?:[0-9a-f]{64})?")


class Damaged(Exception):
    """The message completes "this entry ..."."""


@dataclass(frozen=True)
class Header:
    key: Key
    label: str  # the program's name
    created: float
    needs: str = ""  # the digest of an entry without which this one is useless


def write(file: BinaryIO, header: Header, payload: bytes) -> None:
    fields = {"kind": header.key.kind, "parts": header.key.parts, "label": header.label}
    line = json.dumps({**fields, "created": header.created, "needs": header.needs}).encode() + b"\n"
    file.writelines([b"%s%d\n" % (_MAGIC, FORMAT), _checksum(line, payload), line, payload])


def read_header(file: BinaryIO) -> Header:
    """Without checking the payload."""
    return _parsed(_lines(file)[1])


def read(file: BinaryIO, most_bytes: int) -> tuple[Header, bytes]:
    checksum, line = _lines(file)
    if os.fstat(file.fileno()).st_size - file.tell() > most_bytes:
        raise Damaged("is larger than the whole cache may be")
    payload = file.read()
    if checksum != _checksum(line, payload):
        raise Damaged("is truncated or altered")
    return _parsed(line), payload


def _checksum(line: bytes, payload: bytes) -> bytes:
    checksum = hashlib.sha256(line)
    checksum.update(payload)
    return checksum.hexdigest().encode() + b"\n"


def _lines(file: BinaryIO) -> tuple[bytes, bytes]:
    first, checksum, line = (file.readline(_LONGEST_LINE) for _ in range(3))
    if not first.startswith(_MAGIC) or not first.endswith(b"\n"):
        raise Damaged("is truncated" if _MAGIC.startswith(first[: len(_MAGIC)]) else "was not written by hlotool")
    if first != b"%s%d\n" % (_MAGIC, FORMAT):
        raise Damaged("has the format of a newer hlotool")
    return checksum, line


def _parsed(line: bytes) -> Header:
    try:
        fields = json.loads(line)
        parts = {str(name): str(text) for name, text in fields["parts"].items()}
        key = Key(str(fields["kind"]), parts)
        if not (key.kind.isprintable() and _NEEDED.fullmatch(fields["needs"])):
            raise ValueError
        return Header(key, str(fields["label"]), float(fields["created"]), fields["needs"])
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise Damaged("is truncated or altered") from None
