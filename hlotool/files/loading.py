"""Loads a program from a file of any form."""

import re
from dataclasses import dataclass
from pathlib import Path

from jaxlib.mlir import ir

from hlotool.errors import HlotoolError, first_line
from hlotool.files import content, entry, exported, hlo_text, limits, parsing
from hlotool.files.content import Content, Form
from hlotool.ir import query
from hlotool.kernels import calls
from hlotool.kernels.description import PREFIX
from hlotool.xla.compiling.compiler import new_context
from hlotool.xla.hlo import importing

_IMPORT_NOTES = ("result_layout", "xla_shape")


@dataclass(frozen=True)
class Loaded:
    """A module whose entry function is named main, with what it takes to write it back as it came."""

    name: str
    module: ir.Module
    form: Form
    entry: str = entry.MAIN
    has_debug_info: bool = True
    from_markdown: bool = False
    version: str | None = None  # of an artifact
    envelope: bytes = b""  # of an exported object


@dataclass(frozen=True)
class CompiledText:
    """HLO that XLA has already partitioned or optimized."""

    name: str
    text: str


def load(path: Path, entry_name: str | None = None) -> Loaded:
    program = load_any(path, entry_name)
    if isinstance(program, CompiledText):
        raise HlotoolError(
            f"{program.name} is HLO that XLA has already compiled, which only `hlotool diff` reads. "
            "From an XLA dump, take the file named *.before_optimizations.*"
        )
    return program


def load_any(path: Path, entry_name: str | None = None) -> Loaded | CompiledText:
    found = content.read(path)
    if found.form in (Form.HLO_TEXT, Form.HLO_PROTO):
        return _from_hlo(found)
    name, data, context = found.name, found.data, new_context()
    envelope = b""
    if found.form is Form.EXPORTED:
        envelope, data = data, exported.module_in(data) or b""
    parse = {Form.TEXT: parsing.from_text, Form.BYTECODE: parsing.from_bytecode}.get(found.form, parsing.from_artifact)
    module = parse(name, data, context)
    symbol = entry.find(name, module, entry_name)
    entry.swap_with_main(module, symbol)
    limits.check_expansion(name, module)
    _check_kernels(name, module)
    entry.make_compilable(module)
    entry.declare_devices(module)
    has_debug_info = found.form is not Form.TEXT or b" loc(" in data
    version = content.artifact_version(data)
    return Loaded(name, module, found.form, symbol, has_debug_info, found.from_markdown, version, envelope)


def _check_kernels(name: str, module: ir.Module) -> None:
    """A kernel trusts its buffers, so one whose call was edited must not run."""
    try:
        declared = calls.declared_in(module)
        for op in query.nested(module.operation) if declared else ():
            if (query.call_target(op) or "").startswith(PREFIX):
                calls.check(op, declared)
    except (ValueError, TypeError, AttributeError) as error:
        remedy = "Write the file again with: hlotool optimize --kernels"
        raise HlotoolError(f"{name}: its generated kernels cannot be used: {first_line(error)}. {remedy}") from None


def _from_hlo(found: Content) -> Loaded | CompiledText:
    name = found.name
    text = _checked_hlo(found) if found.form is Form.HLO_TEXT else None
    try:
        proto = None if text else importing.module_proto(found.data)
        text = text or importing.text_of(proto)
        hlo_text.check_sizes(name, found.data if proto is None else text.encode())
        if importing.is_compiled(text):
            hlo_text.check_compiled(name, text)
            return CompiledText(name, text)
        if proto is None and (position := found.data.find(b"constant({...})")) >= 0:
            raise HlotoolError(
                f"{name}:{content.line_at(found.data, position)}: a constant's values were elided in this dump. "
                "Dump again with --xla_dump_hlo_as_proto or --xla_dump_large_constants in XLA_FLAGS."
            )
        module = ir.Module.parse(importing.to_stablehlo(text, proto), new_context())
    except (RuntimeError, ValueError, ir.MLIRError) as error:
        syntax = re.search(r"was parsing (\d+):\d+: error: (.{1,200})", str(error))
        where, cause = (f"{name}:{syntax[1]}", syntax[2]) if syntax else (name, first_line(error))
        raise HlotoolError(
            f"{where}: this JAX cannot read it as HLO: {cause}. Dump it again, or save StableHLO:\n"
            f"  {content.HOW_TO_SAVE}"
        ) from None
    limits.check_nesting(name, module)
    limits.check_expansion(name, module)
    for op in query.nested(module.operation):
        for note in _IMPORT_NOTES:
            if note in op.attributes and query.call_target(op) is None:
                del op.attributes[note]
    entry.declare_devices(module, *importing.device_counts(text))
    return Loaded(name, module, found.form, from_markdown=found.from_markdown)


def _checked_hlo(found: Content) -> str:
    name, data = found.name, found.data
    if len(starts := content.module_lines(data, b"^HloModule ")) > 1:
        raise content.several_modules(name, starts)
    if limits.check_brackets(name, data) > 0 or b"ENTRY " not in data:
        last = content.line_at(data, len(data.rstrip()))
        raise HlotoolError(f"{name}:{last}: the file is truncated: it ends before the module does. Dump it again.")
    return data.decode(errors="replace")
