"""Reads and writes module files."""

import os
import re
import tempfile
from pathlib import Path

from jaxlib.mlir import ir

from hlotool.errors import HlotoolError
from hlotool.ir import query

_BYTECODE_MAGIC = b"ML\xefR"
_BYTECODE_SUFFIX = ".mlirbc"


def load(path: Path, context: ir.Context) -> ir.Module:
    """Takes StableHLO as text or as MLIR bytecode."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise HlotoolError(f"cannot read {path}: {error.strerror}") from None
    if not content.strip():
        raise HlotoolError(f"{path} is empty")
    try:
        # Parsing by name puts the file and its lines in the locations of ops that have none.
        if path.is_file() and not content.startswith(_BYTECODE_MAGIC):
            module = ir.Module.parseFile(str(path), context)
        else:
            module = ir.Module.parse(content, context)
    except (ir.MLIRError, UnicodeDecodeError) as error:
        raise HlotoolError(f"{path} is not valid StableHLO: {_cause(error)}") from None
    if query.entry_function(module) is None:
        raise HlotoolError(f"{path} has no StableHLO function named main")
    return module


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise HlotoolError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise HlotoolError(f"cannot write {path}: the folder {path.parent} does not exist")


def save(module: ir.Module, path: Path) -> None:
    """An existing file is replaced only by a complete one."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            _write(module, path, path.suffix)
            return
        destination = path.resolve()
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".hlotool-") as folder:
            draft = Path(folder, "draft")
            _write(module, draft, path.suffix)
            if destination.exists():
                draft.chmod(destination.stat().st_mode)
            os.replace(draft, destination)
    except OSError as error:
        raise HlotoolError(f"cannot write {path}: {error.strerror}") from None


def _write(module: ir.Module, path: Path, suffix: str) -> None:
    with path.open("wb") as file:
        if suffix == _BYTECODE_SUFFIX:
            module.operation.write_bytecode(file)
        else:
            file.write(module.operation.get_asm(binary=True, enable_debug_info=True))


def _cause(error: Exception) -> str:
    try:
        diagnostic = error.error_diagnostics[0]  # type: ignore[attr-defined]
        line = re.search(r":(\d+):\d+", str(diagnostic.location))
        where = f"line {line[1]}: " if line and line[1] != "0" else ""
        return where + diagnostic.message.splitlines()[0][:300]
    except (AttributeError, IndexError, UnicodeDecodeError):
        return "it is neither UTF-8 text nor MLIR bytecode"
