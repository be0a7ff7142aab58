"""Finds and replaces the module in a serialized `jax.export.Exported`, which is a flatbuffer.

`jax.export.deserialize` would need every pytree class of the exporting program, and its version of the schema.
"""

import struct

BYTECODE_MAGIC = b"ML\xefR"
_FUNCTION_NAME = 1  # the field that lies last in the file, so that a truncated one lacks it
_WORD = struct.Struct("<I")


def module_in(data: bytes) -> bytes | None:
    """The portable artifact, or None if this is no exported object."""
    if (field := _module_field(data)) is None:
        return None
    start, end = _vector(data, field)
    return data[start:end]


def with_module(data: bytes, artifact: bytes) -> bytes:
    """Every other field stays, including the modules of derivatives."""
    field = _module_field(data)
    assert field is not None
    start, end = _vector(data, field)
    patched, vector = bytearray(data), _WORD.pack(len(artifact)) + artifact
    patched[start:end] = bytes(end - start)
    position = start - _WORD.size
    if len(artifact) > end - start:
        patched += bytes(-len(patched) % _WORD.size)
        position = len(patched)
    patched[position : position + len(vector)] = vector
    _WORD.pack_into(patched, field, position - field)
    return bytes(patched)


def _module_field(data: bytes) -> int | None:
    """Where the root table keeps its offset to a vector of MLIR bytecode."""
    try:
        (table,) = _WORD.unpack_from(data)
        layout = table - struct.unpack_from("<i", data, table)[0]
        (size,) = struct.unpack_from("<H", data, layout)
        if layout < 0 or not 4 < size < 256:
            return None
        offsets = struct.unpack_from(f"<{size // 2 - 2}H", data, layout + 4)
        if _vector(data, table + offsets[_FUNCTION_NAME])[1] > len(data):
            return None
        for offset in offsets:
            start, end = _vector(data, table + offset)
            if offset and end <= len(data) and data.startswith(BYTECODE_MAGIC, start):
                return table + offset
    except (struct.error, IndexError):
        pass
    return None


def _vector(data: bytes, field: int) -> tuple[int, int]:
    start = field + int.from_bytes(data[field : field + 4], "little") + 4
    return start, start + int.from_bytes(data[start - 4 : start], "little")
