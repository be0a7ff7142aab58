"""Parses the text of a compiled HLO module, as far as counting and comparing need."""

import graphlib
import re
from dataclasses import dataclass
from math import prod

from hlotool.errors import HlotoolError

_HEADER = re.compile(r"\s*(ENTRY\s+)?%?([\w.\-]+)\s.*\{\s*$")
_DEFINITION = re.compile(r"\s*(ROOT\s+)?%?([\w.\-]+) = ")
_ARRAY = re.compile(r"\b([a-z]+)(\d*)\w*\[([\d,<=]*)\]")
_NAME = re.compile(r"%([\w.\-#]+)")
_BARE_NAME = re.compile(r"(?:^|[\s/{])([A-Za-z_][\w.\-#]*)(?=,|\}|$)")  # the short form prints no % sign
_PARENTHESIS = re.compile(r"[()]")
_FEWEST_OPERANDS = {"slice": 1, "dynamic-slice": 1, "dynamic-update-slice": 2}

CALLING_ROLES = (
    "condition",
    "body",
    "calls",
    "to_apply",
    "select",
    "scatter",
    "true_computation",
    "false_computation",
    "branch_computations",
    "called_computations",
)


@dataclass(frozen=True)
class Instruction:
    name: str
    shape: str
    opcode: str
    operands: tuple[str, ...]
    attributes: str
    literal: str = ""  # a constant's value, or a parameter's number
    is_root: bool = False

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
        mentions = (self.find(rf", {role}=(\{{[^}}]*\}}|%?[\w.\-]+)") for role in roles if role in self.attributes)
        return [name for mention in mentions if mention for name in _names(mention)]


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
    for number, line in enumerate(text.split("\n"), 1):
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


def check(module: Module, deepest: int) -> None:
    """For text that did not come straight from XLA. After this, every name resolves and every walk ends."""
    calls: dict[str, list[str]] = {}
    for name, body in module.computations.items():
        if not body:
            raise HlotoolError(f"%{name} is empty")
        calls[name], defined = [], set()
        for op in body.values():
            called = op.callees(*CALLING_ROLES)
            missing = [x for x in op.operands if x not in defined] + [x for x in called if x not in module.computations]
            if missing:
                raise HlotoolError(f"%{op.name} uses %{missing[0]}, which is not defined")
            if len(op.operands) < _FEWEST_OPERANDS.get(op.opcode, 0) or (op.opcode == "fusion" and not called):
                raise HlotoolError(f"%{op.name} is incomplete")
            defined.add(op.name)
            calls[name] += called
    depths: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(calls).static_order():
            depths[name] = 1 + max((depths[callee] for callee in calls[name]), default=0)
    except graphlib.CycleError as cycle:
        raise HlotoolError(f"%{cycle.args[1][0]} is recursive") from None
    if max(depths.values()) > deepest:
        raise HlotoolError(f"calls nest deeper than the limit of {deepest}")


def _instruction(name: str, text: str, is_root: bool) -> Instruction:
    shape_end = _after_group(text, 0) if text.startswith("(") else text.index(" ")
    opening = text.index("(", shape_end)
    closing = _after_group(text, opening)
    opcode, inside = text[shape_end:opening].strip(), text[opening + 1 : closing - 1]
    operands, literal = ((), inside) if opcode in ("constant", "parameter") else (tuple(_names(inside)), "")
    return Instruction(name, text[:shape_end], opcode, operands, text[closing:], literal, is_root)


def _define_element(name: str, body: Computation) -> None:
    """Some dumps write `%tuple#1` in place of a get-tuple-element."""
    whole, _, index = name.rpartition("#")
    if "#" in whole:
        _define_element(whole, body)
    shapes, depth, start, text = [], 0, 1, body[whole].shape
    for mark in re.finditer(r"[()]|, ", text):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if depth == (1 if mark[0] == ", " else 0):
            shapes.append(re.sub(r"^/\*.*?\*/", "", text[start : mark.start()]))
            start = mark.end()
    body.setdefault(name, Instruction(name, shapes[int(index)], "get-tuple-element", (whole,), f", index={index}"))


def _names(text: str) -> list[str]:
    return (_NAME if "%" in text else _BARE_NAME).findall(text)


def _after_group(text: str, opening: int) -> int:
    depth = 0
    for parenthesis in _PARENTHESIS.finditer(text, opening):
        depth += 1 if parenthesis[0] == "(" else -1
        if depth == 0:
            return parenthesis.end()
    return len(text)
