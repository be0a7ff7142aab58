"""Splits and joins protobuf messages. jaxlib ships no schema for HLO, and all other fields must survive."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTH = {1: 8, 5: 4}
_LONGEST_VARINT = 10  # bytes
_MALFORMED = "it is truncated, or is no protobuf message"


class Field(NamedTuple):
    number: int
    payload: bytes
    wire_type: int = _DELIMITED


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def split(message: bytes) -> Iterator[Field]:
    """Raises ValueError where the bytes stop being a message."""
    position = 0
    while position < len(message):
        key, start = _read_varint(message, position)
        wire_type = key & 7
        if wire_type == _VARINT:
            _, position = _read_varint(message, start)
        elif wire_type == _DELIMITED:
            length, start = _read_varint(message, start)
            position = start + length
        elif wire_type in _FIXED_WIDTH:
            position = start + _FIXED_WIDTH[wire_type]
        else:
            raise ValueError(_MALFORMED)
        if position > len(message):
            raise ValueError(_MALFORMED)
        yield Field(key >> 3, message[start:position], wire_type)


def join(fields: Iterable[Field]) -> bytes:
    parts = []
    for number, payload, wire_type in fields:
        length = varint(len(payload)) if wire_type == _DELIMITED else b""
        parts += [varint(number << 3 | wire_type), length, payload]
    return b"".join(parts)


def first(message: bytes, number: int) -> bytes:
    return next(field.payload for field in split(message) if field.number == number)


def _read_varint(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[position : position + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError(_MALFORMED)
