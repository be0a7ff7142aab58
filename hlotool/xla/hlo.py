"""Parses the text of a compiled HLO module, as far as counting needs."""

import re
from dataclasses import dataclass
from math import prod

from hlotool.errors import HlotoolError

_HEADER = re.compile(r"(ENTRY\s+)?%?([\w.\-]+)\s.*\{\s*$")
_DEFINITION = re.compile(r"\s+(ROOT\s+)?%?([\w.\-]+) = ")
_ARRAY = re.compile(r"\b([a-z]+)(\d*)\w*\[([\d,<=]*)\]")
_NAME = re.compile(r"%([\w.\-]+)")
_PARENTHESIS = re.compile(r"[()]")


@dataclass(frozen=True)
class Instruction:
    name: str
    shape: str
    opcode: str
    operands: tuple[str, ...]
    attributes: str

    @property
    def buffers(self) -> list[int]:
        """The bytes of each array in the result."""
        return [
            prod(int(size.lstrip("<=")) for size in sizes.split(",") if size) * max(int(bits or 8) // 8, 1)
            for family, bits, sizes in _ARRAY.findall(self.shape)
            if family != "token"
        ]

    @property
    def bytes(self) -> int:
        return sum(self.buffers)

    def find(self, pattern: str) -> str | None:
        match = re.search(pattern, self.attributes)
        return match[1] if match else None

    def callees(self, *roles: str) -> list[str]:
        mentions = (self.find(rf"\b{role}=(\{{[^}}]*\}}|%[\w.\-]+)") for role in roles)
        return [name for mention in mentions if mention for name in _NAME.findall(mention)]


Computation = dict[str, Instruction]


@dataclass(frozen=True)
class Module:
    computations: dict[str, Computation]
    entry: str

    def count(self, opcode: str) -> int:
        """Instructions of one kind, whether or not they are asynchronous."""
        opcodes = (op.opcode for body in self.computations.values() for op in body.values())
        return sum(found in (opcode, f"{opcode}-start") for found in opcodes)


def count_in_text(text: str, opcode: str) -> int:
    """Like `Module.count`, and far quicker than parsing."""
    return text.count(f" {opcode}(") + text.count(f" {opcode}-start(")


def parse(text: str) -> Module:
    computations: dict[str, Computation] = {}
    current: Computation | None = None
    entry = None
    for line in text.splitlines():
        if current is None:
            if (header := _HEADER.match(line)) and not line.startswith("HloModule"):
                current = computations[header[2]] = {}
                entry = header[2] if header[1] else entry
        elif line.startswith("}"):
            current = None
        elif definition := _DEFINITION.match(line):
            current[definition[2]] = _instruction(definition[2], line[definition.end() :])
    if entry is None:
        raise HlotoolError("the compiled program has no ENTRY computation")
    return Module(computations, entry)


def _instruction(name: str, text: str) -> Instruction:
    shape_end = _after_group(text, 0) if text.startswith("(") else text.index(" ")
    opening = text.index("(", shape_end)
    closing = _after_group(text, opening)
    operands = tuple(_NAME.findall(text, opening, closing))
    return Instruction(name, text[:shape_end], text[shape_end:opening].strip(), operands, text[closing:])


def _after_group(text: str, opening: int) -> int:
    depth = 0
    for parenthesis in _PARENTHESIS.finditer(text, opening):
        depth += 1 if parenthesis[0] == "(" else -1
        if depth == 0:
            return parenthesis.end()
    return len(text)
