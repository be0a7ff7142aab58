"""From a path to a program's own bytes: undoes compression, encodings and Markdown, and tells the form."""

import gzip
import io
import json
import re
import sys
import zlib
from contextlib import nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from pathlib import Path

from markdown_it import MarkdownIt

from hlotool.errors import HlotoolError
from hlotool.files import exported, limits
from hlotool.writing import STANDARD_STREAM

HOW_TO_SAVE = 'Path("model.mlir").write_text(hlotool.export(jax.jit(f).lower(*args)))'

_CHUNK = 1 << 24
_PREAMBLE = rb"(?:\s|//[^\n]*)*+"
_MLIR = re.compile(_PREAMBLE + rb'(?:module\b|func\.func\b|sdy\.mesh\b|"\w+\.\w+"\(|[#!][\w.]+ = )')
_HLO = re.compile(_PREAMBLE + rb"(?:HloModule|ENTRY)\s")
_JAXPR = re.compile(_PREAMBLE + rb"(?:let \S+ = )?\{ *(?:\x1b\[[\d;]*m)*lambda\b")
_FENCE = re.compile(rb"^[ >]*(?:```|~~~)", re.MULTILINE)
_ARTIFACT = re.compile(rb"ML\xefR.StableHLO_v(\d+\.\d+\.\d+)\0", re.DOTALL)
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a\x1c-\x1f]")
_PASTED_SPACE = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)|\xa0')  # a no-break space, outside strings
_ARCHIVES = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh": "bzip2"}


class Form(Enum):
    TEXT = auto()
    BYTECODE = auto()
    ARTIFACT = auto()
    EXPORTED = auto()
    HLO_TEXT = auto()
    HLO_PROTO = auto()


@dataclass(frozen=True)
class Content:
    name: str  # for messages
    form: Form
    data: bytes  # text is UTF-8, and each line is where it was in the file
    from_markdown: bool = False


def read(path: Path) -> Content:
    name = "<stdin>" if path == STANDARD_STREAM else str(path).encode(errors="replace").decode()
    try:
        data = _bytes_of(path, name)
    except OSError as error:
        raise HlotoolError(f"cannot read {name}: {error.strerror}") from None
    if data.startswith(b"\x1f\x8b"):
        data = _decompressed(name, data)
    if data.startswith(exported.BYTECODE_MAGIC):
        return Content(name, Form.ARTIFACT if artifact_version(data) else Form.BYTECODE, data)
    if exported.module_in(data) is not None:
        return Content(name, Form.EXPORTED, data)
    encoding = json.detect_encoding(data)
    if _CONTROL.search(data[:4096].decode(encoding, "replace")):
        return _binary(name, data)
    text = data.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")
    del data  # a file may hold gigabytes
    return _text(name, (_PASTED_SPACE.sub(lambda match: match[1] or " ", text) if "\xa0" in text else text).encode())


def artifact_version(data: bytes) -> str | None:
    match = _ARTIFACT.match(data)
    return match[1].decode() if match else None


def _bytes_of(path: Path, name: str) -> bytes:
    if path != STANDARD_STREAM and path.is_file():
        if path.stat().st_size > limits.FILE_BYTES:
            raise limits.too_large(name, limits.FILE_BYTES)
        return path.read_bytes()
    kept = io.BytesIO()
    with nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else path.open("rb") as stream:
        while chunk := stream.read(_CHUNK):
            kept.write(chunk)
            if kept.tell() > limits.STREAM_BYTES:
                raise limits.too_large(name, limits.STREAM_BYTES, " for a pipe")
    return kept.getvalue()


def _decompressed(name: str, data: bytes) -> bytes:
    """Finds the size by seeking, so that a file over the limit is refused without taking memory."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            if (size := stream.seek(limits.STREAM_BYTES + 1)) > limits.STREAM_BYTES:
                raise limits.too_large(name, limits.STREAM_BYTES, " after decompression")
            stream.rewind()
            return stream.read(size)
    except (EOFError, OSError, zlib.error):
        raise HlotoolError(f"{name} is a truncated or damaged gzip file. Copy or compress it again.") from None


def _binary(name: str, data: bytes) -> Content:
    if data.startswith(b"\n"):  # field 1 of a protobuf message
        return Content(name, Form.HLO_PROTO, data)
    for magic, archive in _ARCHIVES.items():
        if data.startswith(magic):
            raise HlotoolError(f"{name} is compressed with {archive}. Unpack it first: only gzip is read directly.")
    raise HlotoolError(
        f"{name} is truncated, or is not StableHLO, HLO or a jax.export object. Save a program with:\n  {HOW_TO_SAVE}"
    )


def _text(name: str, text: bytes) -> Content:
    if re.fullmatch(_PREAMBLE, text):
        raise HlotoolError(f"{name} is empty. Save a program in it with:\n  {HOW_TO_SAVE}")
    if _HLO.match(text):
        return Content(name, Form.HLO_TEXT, text)
    if _JAXPR.match(text):
        raise HlotoolError(f"{name} holds a jaxpr, not StableHLO. Lower the function, and save that:\n  {HOW_TO_SAVE}")
    if not _MLIR.match(text) and _FENCE.search(text):
        return _fenced(name, text)
    return Content(name, Form.TEXT, text)


def _fenced(name: str, text: bytes) -> Content:
    """Takes the module from a Markdown fence. StableHLO wins over HLO, which is often shown beside it."""
    tokens = MarkdownIt("commonmark").disable("html_block").parse(text.decode(errors="replace"))
    fences = {token.content.encode(): token.map[0] + 1 for token in tokens if token.type == "fence" and token.map}
    for form, start in ((Form.TEXT, _MLIR), (Form.HLO_TEXT, _HLO)):
        found = [code for code in fences if start.match(code) and (b"func" in code or form is Form.HLO_TEXT)]
        if len(found) > 1:
            raise several_modules(name, [fences[code] + 1 for code in found])
        if found:
            return Content(name, form, b"\n" * fences[found[0]] + found[0], from_markdown=True)
    raise HlotoolError(f"{name}: none of its code fences holds StableHLO or HLO. Save a program with:\n  {HOW_TO_SAVE}")


def module_lines(text: bytes, start: bytes) -> list[int]:
    """The lines at which the first two modules start."""
    return [line_at(text, match.start()) for match in islice(re.finditer(start, text, re.MULTILINE), 2)]


def several_modules(name: str, lines: list[int]) -> HlotoolError:
    where = f"{name}:{lines[1]}" if len(lines) > 1 else name
    first = f" (the first starts at line {lines[0]})" if lines else ""
    return HlotoolError(f"{where}: there are several modules in one file{first}. Put each in a file of its own.")


def line_at(text: bytes, position: int) -> int:
    return text.count(b"\n", 0, position) + 1
