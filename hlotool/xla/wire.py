"""Splits and joins protobuf messages. jaxlib ships no schema for HLO, and all other fields must survive."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTH = {1: 8, 5: 4}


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
    position = 0
    while position < len(message):
        key, start = _read_varint(message, position)
        wire_type = key & 7
        if wire_type == _VARINT:
            _, position = _read_varint(message, start)
        elif wire_type == _DELIMITED:
            length, start = _read_varint(message, start)
            position = start + length
        else:
            position = start + _FIXED_WIDTH[wire_type]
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
    value = shift = 0
    while True:
        byte = message[position]
        value |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if byte < 0x80:
            return value, position
