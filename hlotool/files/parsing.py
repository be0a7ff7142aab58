"""Parses MLIR in each of its forms, and says what is wrong with one that does not parse."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import jax.extend.mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.errors import HlotoolError
from hlotool.files import limits
from hlotool.files.content import HOW_TO_SAVE, artifact_version, line_at, module_lines, several_modules
from hlotool.ir import query

_ELIDED = (b"__elided__", b'<"elided_large_const"', b"dense<...>")
_MODULE_START = rb'^(?:module\b|"builtin\.module")'
_FOREIGN = re.compile(r"[Dd]ialect [`'\"](\w+)|unregistered dialect")
_UNNAMED = re.compile(r'loc\("-":(\d+):(\d+)\)')


def from_text(name: str, text: bytes, context: ir.Context) -> ir.Module:
    unclosed = limits.check_brackets(name, text)
    for mark in _ELIDED:
        if (position := text.find(mark)) >= 0:
            raise _elided(f"{name}:{line_at(text, position)}")
    try:
        module = ir.Module.parse(text, context)
    except (ir.MLIRError, UnicodeDecodeError) as error:
        raise _explained(name, text, unclosed, error) from None
    operations = [query.name_of(op) for op in module.body.operations]
    if "builtin.module" in operations and not any(op.endswith("func") for op in operations):
        raise several_modules(name, module_lines(text, _MODULE_START))
    if any(op.startswith("vhlo.") for op in operations):
        bytecode = io.BytesIO()
        module.operation.write_bytecode(bytecode)
        return from_artifact(name, bytecode.getvalue(), context)
    limits.check_nesting(name, module)
    _name_locations(module, name)
    return module


def from_bytecode(name: str, data: bytes, context: ir.Context) -> ir.Module:
    try:
        module = ir.Module.parse(data, context)
    except (ir.MLIRError, UnicodeDecodeError) as error:
        raise _unreadable(name, _diagnosis(error)[1]) from None
    if any(query.name_of(op).startswith("vhlo.") for op in module.body.operations):
        return from_artifact(name, data, context)
    return _checked(name, data, module)


def from_artifact(name: str, data: bytes, context: ir.Context) -> ir.Module:
    version, current = artifact_version(data), stablehlo.get_current_version()
    if version and _numbers(version) > _numbers(current):
        raise HlotoolError(
            f"{name} is an artifact of StableHLO {version}, which is newer than this JAX's {current}. "
            f"Run `pip install -U jax`, or serialize it for version {current}."
        )
    with collected_diagnostics(context) as messages:
        try:
            module = jax.extend.mlir.deserialize_portable_artifact(data, context)
        except RuntimeError:
            raise _unreadable(name, messages[0] if messages else "it cannot be deserialized") from None
    return _checked(name, data, module)


def _elided(where: str) -> HlotoolError:
    return HlotoolError(
        f"{where}: a constant's values were elided when this was printed, and cannot be recovered. "
        f"Save the program whole:\n  {HOW_TO_SAVE}"
    )


@contextmanager
def collected_diagnostics(context: ir.Context) -> Iterator[list[str]]:
    """Collects MLIR's error messages, which it would otherwise print to stderr."""
    messages: list[str] = []

    def keep(diagnostic: ir.Diagnostic) -> bool:
        try:
            messages.append(diagnostic.message.partition("\n")[0][:200])
        except (RuntimeError, ValueError):
            messages.append("its strings are damaged")
        return True

    with context.attach_diagnostic_handler(keep):
        yield messages


def _checked(name: str, data: bytes, module: ir.Module) -> ir.Module:
    if _ELIDED[0] in data:
        raise _elided(name)
    limits.check_nesting(name, module)
    return module


def _unreadable(name: str, cause: str) -> HlotoolError:
    return HlotoolError(
        f"{name} is truncated, damaged or from another version of MLIR: {cause}. "
        "Save it again, as text or with jax.export, which other versions can read."
    )


def _explained(name: str, text: bytes, unclosed: int, error: Exception) -> HlotoolError:
    line, cause = _diagnosis(error)
    where = f"{name}:{line}" if line else name
    last = line_at(text, len(text.rstrip()))
    if len(starts := module_lines(text, _MODULE_START)) > 1:
        return several_modules(name, starts)
    ends_in_alias = line == last and text.startswith(b"#", text.rstrip().rfind(b"\n") + 1)
    if ends_in_alias or (unclosed > 0 and line >= last - 1) or "location alias was never defined" in cause:
        return HlotoolError(f"{name}:{last}: the file is truncated: it ends before the module does. Save it again.")
    if foreign := _FOREIGN.search(cause):
        quoted = re.search(rb'["#!](\w+)\.', text.split(b"\n", line)[line - 1][:1000]) if line else None
        dialect = foreign[1] or (quoted[1].decode() if quoted else "?")
        return HlotoolError(f"{where}: unknown dialect `{dialect}`. Convert its ops to StableHLO first.")
    if cause.startswith("redefinition of symbol"):
        return HlotoolError(f"{where}: {cause}. If there are several modules, put each in a file of its own.")
    return HlotoolError(f"{where}: not valid StableHLO: {cause}. Fix that, or save it again with:\n  {HOW_TO_SAVE}")


def _diagnosis(error: Exception) -> tuple[int, str]:
    """The line, or 0, and the message."""
    try:
        diagnostic = error.error_diagnostics[0]  # type: ignore[attr-defined]
        position = _UNNAMED.match(str(diagnostic.location))
        cause = diagnostic.message.partition("\n")[0][:200].strip(" .")
        source = "" if position else query.source_line(diagnostic.location)
        return int(position[1]) if position else 0, f"{cause} (traced at {source})" if source else cause
    except (AttributeError, IndexError, UnicodeDecodeError):
        return 0, "it holds bytes that are not UTF-8"


def _name_locations(module: ir.Module, name: str) -> None:
    """Ops with no debug information point at their line in the file, which the parser knows only as "-".

    Each gets a name too, as JAX's do: XLA drops a bare line when it partitions.
    """
    for op in query.nested(module.operation):
        location = op.location
        if isinstance(location, ir.FileLineColLoc) and location.filename == "-":
            line = ir.Location.file(name, location.start_line, location.start_col, module.context)
            op.operation.location = ir.Location.name(query.name_of(op).rpartition(".")[2], line, module.context)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
