"""Saves a module, in the form that its input had unless the output's name asks for another."""

from pathlib import Path
from typing import Any

import jax.extend.mlir
from jaxlib.mlir import ir

from hlotool.errors import HlotoolError
from hlotool.files import entry, exported, parsing
from hlotool.files.content import Form
from hlotool.files.loading import Loaded
from hlotool.writing import STANDARD_STREAM, replacing

_NAMED_FORMS = {".mlir": Form.TEXT, ".txt": Form.TEXT, ".mlirbc": Form.BYTECODE}
_BINARY = (Form.BYTECODE, Form.ARTIFACT, Form.EXPORTED)


def default_output(path: Path, source: Loaded) -> Path:
    if path == STANDARD_STREAM or not path.is_file():
        return STANDARD_STREAM
    plain = _without_gz(path)
    suffix = plain.suffix if source.form in _BINARY else ".mlir"
    return path.with_name(f"{plain.stem}.opt{suffix}{'.gz' if path != plain else ''}")


def can_replace(source: Loaded) -> bool:
    """Whether the input holds nothing that saving over it would lose."""
    return not source.from_markdown and source.form in (Form.TEXT, *_BINARY)


def save(module: ir.Module, path: Path, source: Loaded) -> None:
    form = _form_for(path, source)
    entry.swap_with_main(module, source.entry)
    try:
        with replacing(path) as file:
            if form in (Form.ARTIFACT, Form.EXPORTED):
                artifact = _artifact(module, source)
                file.write(exported.with_module(source.envelope, artifact) if form is Form.EXPORTED else artifact)
                return
            sink = _Sink(file)
            if form is Form.BYTECODE:
                module.operation.write_bytecode(sink)
            else:
                module.operation.print(file=sink, binary=True, enable_debug_info=source.has_debug_info)
            if sink.error:
                raise sink.error
    finally:
        entry.swap_with_main(module, source.entry)


def _form_for(path: Path, source: Loaded) -> Form:
    suffix = _without_gz(path).suffix
    if source.form not in _BINARY:
        return _NAMED_FORMS.get(suffix, Form.TEXT)
    return source.form if suffix == _without_gz(Path(source.name)).suffix else _NAMED_FORMS.get(suffix, source.form)


def _without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix == ".gz" else path


def _artifact(module: ir.Module, source: Loaded) -> bytes:
    """Serializes for the input's version, so that whatever read the input can read the output."""
    with parsing.collected_diagnostics(module.context) as messages:
        try:
            return jax.extend.mlir.serialize_portable_artifact(module, source.version, True)
        except RuntimeError:
            cause = f": {messages[0]}" if messages else ""
            raise HlotoolError(
                f"the result cannot be an artifact of StableHLO {source.version}{cause}. Write text with -o FILE.mlir"
            ) from None


class _Sink:
    """MLIR calls `write` from C++, which a Python exception must not cross."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: BaseException | None = None

    def write(self, data: bytes) -> None:
        try:
            if self.error is None:
                self._file.write(data)
        except (OSError, KeyboardInterrupt) as error:
            self.error = error
