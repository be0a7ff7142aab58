"""Reads PTX, and computes its arithmetic for many threads at once. An instruction that it does not know is an error."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_KINDS = {"b": "u", "u": "u", "s": "i", "f": "f"}
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s]+")
_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_PLAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "mov": lambda x: x,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "copysign": lambda sign, size: np.copysign(size, sign),
}
_IGNORED = {"rn", "lo"}


@dataclass(frozen=True)
class Instruction:
    guard: str | None  # a predicate, perhaps after "!"
    words: tuple[str, ...]
    operands: tuple[str, ...]


@dataclass(frozen=True)
class Program:
    name: str
    threads: int  # that it requires
    parameters: list[str]
    tables: dict[str, bytes]
    shared: list[str]
    instructions: list[Instruction]
    labels: dict[str, int]


def parsed(ptx: str) -> Program:
    text = re.sub(r"//.*", "", ptx)
    entry = re.search(r"\.entry (\w+)\((.*?)\)\s*\.reqntid (\d+)[^{]*\{(.*)\}", text, re.DOTALL)
    assert entry, "it has no entry with a number of threads"
    tables = {
        name: bytes(map(int, numbers.split(",") if numbers else ())).ljust(int(size), b"\0")
        for name, size, numbers in re.findall(r"^\.global .*? (\S+)\[(\d+)\](?: = \{(.*?)\})?;", text, re.MULTILINE)
    }
    instructions, labels = list[Instruction](), {}
    for line in map(str.strip, entry[4].splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif found := re.fullmatch(r"(?:@(\S+)\s+)?([a-z][\w.]*)\s*(.*);", line):
            instructions.append(Instruction(found[1], tuple(found[2].split(".")), tuple(_OPERAND.findall(found[3]))))
        else:
            assert not line or line.startswith(".reg"), f"unknown PTX: {line}"
    parameters, shared = re.findall(r"(\w+)\s*(?:,|$)", entry[2]), re.findall(r"\.extern \.shared .* (\w+)\[\]", text)
    return Program(entry[1], int(entry[3]), parameters, tables, shared, instructions, labels)


def dtype_of(name: str) -> np.dtype:
    return np.dtype(bool if name == "pred" else f"{_KINDS[name[0]]}{int(name[1:]) // 8}")


def computed(words: tuple[str, ...], operand: Callable[[int, np.dtype], np.ndarray]) -> np.ndarray:
    """`operand` gives a source, counted from 1, as that type."""
    op, *modifiers = (word for word in words[:-1] if word not in _IGNORED)
    dtype = dtype_of(words[-1])
    a, count = operand(1, dtype), np.dtype("u4")
    if op in ("mul", "mad") and modifiers in (["wide"], ["hi"]):
        exact = a.astype(object if dtype.itemsize == 8 else f"{dtype.kind}8") * operand(2, dtype).astype(
            object if dtype.itemsize == 8 else f"{dtype.kind}8"
        )
        if modifiers == ["hi"]:
            product = (exact >> 8 * dtype.itemsize).astype(dtype)
        else:
            product = exact.astype(f"{dtype.kind}{2 * dtype.itemsize}")
        return product + operand(3, product.dtype) if op == "mad" else product
    if op == "setp" and len(modifiers) == 1:
        return _compared(modifiers[0], a, operand(2, dtype))
    if op in ("min", "max") and modifiers in ([], ["NaN"]):
        return getattr(np, f"{op}imum" if modifiers else f"f{op}")(a, operand(2, dtype))
    if op == "cvt" and len(modifiers) == 1:
        return a.astype(dtype_of(modifiers[0]))
    if op == "shf" and modifiers == ["l", "wrap"]:
        return (((operand(2, dtype).astype("u8") << 32 | a) << (operand(3, count) & 31)) >> 32).astype(dtype)
    assert not modifiers, f"unknown PTX: {'.'.join(words)}"
    if op in ("shl", "shr"):
        return (operator.lshift if op == "shl" else operator.rshift)(a, operand(2, count).astype(dtype))
    if op == "bfe":
        above = 8 * dtype.itemsize - operand(3, count).astype(dtype)
        return (a >> operand(2, count).astype(dtype)) << above >> above
    if op == "selp":
        return np.where(operand(3, np.dtype(bool)), a, operand(2, dtype))
    if op in ("fma", "mad"):
        exact_type = {"float32": np.float64, "float64": np.longdouble}.get(dtype.name, dtype)
        return (a.astype(exact_type) * operand(2, dtype) + operand(3, dtype)).astype(dtype)
    if op == "div" and dtype.kind == "f":
        return a / operand(2, dtype)
    assert op in _PLAIN, f"unknown PTX: {'.'.join(words)}"
    is_unary = op in ("neg", "abs", "not", "mov", "sqrt", "rcp")
    return _PLAIN[op](a) if is_unary else _PLAIN[op](a, operand(2, dtype))


def _compared(test: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    is_unordered = (a != a) | (b != b)
    if test in ("nan", "num"):
        return is_unordered == (test == "nan")
    holds = _ORDERS[test.removesuffix("u")](a, b)
    return holds | is_unordered if test.endswith("u") else holds & ~is_unordered
