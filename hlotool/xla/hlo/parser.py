"""Parses the text of a compiled HLO module, as far as counting and comparing need."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

from hlotool.errors import HlotoolError

_HEADER = re.compile(r"\s*(ENTRY\s+)?%?([\w.\-]+)\s.*\{\s*$")
_DEFINITION = re.compile(r"\s*(ROOT\s+)?%?([\w.\-]+) = ")
_ARRAY = re.compile(r"\b([a-z]++)(\d*+)\w*+\[([\d,<=?]*+)\]")
_SIZE = re.compile(r"\d+")  # one that is unbounded counts as 1
_NAME = re.compile(r"%([\w.\-#]+)")
_BARE_NAME = re.compile(r"(?:^|[\s/{])([A-Za-z_][\w.\-#]*)(?=,|\}|$)")  # the short form prints no % sign
_PARENTHESIS = re.compile(r"[()]")
_DEEPEST_TUPLE = 100

_BRANCHES = ("true_computation", "false_computation", "branch_computations")
CALLING_ROLES = ("condition", "body", "calls", "to_apply", "select", "scatter", *_BRANCHES, "called_computations")
STRING = r'"(?:[^"\\]++|\\.)*+"?'  # an unclosed one ends with the text, which is then not searched again
_PTX = re.compile(rf"kernel_data = {STRING}")  # it is long, and would fill reports
CALLEES = r"\{[^{}]*+\}|%?[\w.\-]+"
_CALL = re.compile(rf"{STRING}|, ({'|'.join(CALLING_ROLES)})=({CALLEES})")


@dataclass(frozen=True)
class Instruction:
    name: str
    shape: str
    opcode: str
    operands: tuple[str, ...]
    attributes: str
    literal: str = ""  # a constant's value, or a parameter's number
    is_root: bool = False

    @cached_property
    def buffers(self) -> list[int]:
        """The bytes of each array in the result."""
        return [
            prod(map(int, _SIZE.findall(sizes))) * max(int(bits or 8) // 8, 1)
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
        """In the given roles, or else in all."""
        return (
            [name for role in roles or CALLING_ROLES for name in self._callees.get(role, ())] if self._callees else []
        )

    @cached_property
    def _callees(self) -> dict[str, list[str]]:
        return {role: _names(mention) for role, mention in _CALL.findall(self.attributes) if role}


Computation = dict[str, Instruction]


@dataclass(frozen=True)
class Module:
    computations: dict[str, Computation]
    entry: str
    header: str = ""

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
    entry, module_header = None, ""
    for number, line in enumerate(_PTX.sub("kernel_data = …", text).split("\n"), 1):
        if current is None:
            if line.lstrip().startswith("HloModule"):
                module_header = line.strip()
            elif header := _HEADER.match(line):
                current = computations[header[2]] = {}
                entry = header[2] if header[1] else entry
        elif definition := _DEFINITION.match(line):
            try:
                op = _instruction(definition[2], line[definition.end() :], bool(definition[1]))
                for operand in op.operands:
                    if "#" in operand:
                        _define_element(operand, current)
                current[op.name] = op
            except (ValueError, LookupError):
                raise HlotoolError(f"line {number} is no instruction") from None
        elif line.startswith("}") or line.strip() == "}":
            current = None
    if entry is None:
        raise HlotoolError("the compiled program has no ENTRY computation")
    return Module(computations, entry, module_header)


def root(body: Computation) -> Instruction:
    return next((op for op in body.values() if op.is_root), None) or next(reversed(body.values()))


def _instruction(name: str, text: str, is_root: bool) -> Instruction:
    shape_end = _after_group(text, 0) if text.startswith("(") else text.index(" ")
    opening = text.index("(", shape_end)
    closing = _after_group(text, opening)
    opcode, inside = text[shape_end:opening].strip(), text[opening + 1 : closing - 1]
    operands, literal = ((), inside) if opcode in ("constant", "parameter") else (tuple(_names(inside)), "")
    return Instruction(name, text[:shape_end], opcode, operands, text[closing:], literal, is_root)


def _define_element(name: str, body: Computation) -> None:
    """Some dumps write `%tuple#1` in place of a get-tuple-element."""
    if name in body:
        return
    if name.count("#") > _DEEPEST_TUPLE:
        raise ValueError
    whole, _, index = name.rpartition("#")
    if "#" in whole:
        _define_element(whole, body)
    shape = _elements(body[whole].shape)[int(index)]
    body[name] = Instruction(name, shape, "get-tuple-element", (whole,), f", index={index}")


@lru_cache(16)
def _elements(shape: str) -> list[str]:
    found, depth, start = [], 0, 1
    for mark in re.finditer(r"[()]|, ", shape):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if depth == (1 if mark[0] == ", " else 0):
            found.append(re.sub(r"^/\*.*?\*/", "", shape[start : mark.start()]))
            start = mark.end()
    return found


def _names(text: str) -> list[str]:
    return (_NAME if "%" in text else _BARE_NAME).findall(text)


def _after_group(text: str, opening: int) -> int:
    depth = 0
    for parenthesis in _PARENTHESIS.finditer(text, opening):
        depth += 1 if parenthesis[0] == "(" else -1
        if depth == 0:
            return parenthesis.end()
    return len(text)
