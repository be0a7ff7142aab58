"""Reads PTX, and computes its arithmetic for many threads at once. An instruction that it does not know is an error."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from checks.gpu import rounding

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
    "clz": lambda x: np.array([8 * x.itemsize - int(bits).bit_length() for bits in x], "u4"),
    "copysign": lambda sign, size: np.copysign(size, sign),
}
_APPROXIMATE: dict[str, Callable[..., Any]] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "div": operator.truediv,
}
_IGNORED = {"rn", "lo"}

Operand = Callable[[int, np.dtype], np.ndarray]  # gives a source, counted from 1, as that type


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
    local: dict[str, int]  # the name and bytes of each thread's stack, if it has one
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
    body = re.sub(r"(?m)(^|;)\s*[{}]", r"\1", entry[4])  # scopes only declare registers
    for line in map(str.strip, body.replace(";", ";\n").splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif found := re.fullmatch(r"(?:@(\S+)\s+)?([a-z][\w.]*)\s*(.*);", line):
            instructions.append(Instruction(found[1], tuple(found[2].split(".")), tuple(_OPERAND.findall(found[3]))))
        else:
            assert not line or line.startswith((".reg", ".local", ".pragma")), f"unknown PTX: {line}"
    parameters, shared = re.findall(r"(\w+)\s*(?:,|$)", entry[2]), re.findall(r"\.extern \.shared .* (\w+)\[\]", text)
    local = {name: int(size) for name, size in re.findall(r"\.local .*\s(\w+)\[(\d+)\];", body)}
    assert len(local) <= 1, "unknown PTX: several local arrays"
    return Program(entry[1], int(entry[3]), parameters, tables, shared, local, instructions, labels)


def dtype_of(name: str) -> np.dtype:
    assert re.fullmatch(r"pred|[busf](8|16|32|64)", name), f"unknown PTX: {name}"
    return np.dtype(bool if name == "pred" else f"{_KINDS[name[0]]}{int(name[1:]) // 8}")


def carried(words: tuple[str, ...], operand: Operand, carry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A step of long arithmetic: its result, and the carry or borrow from it."""
    name = ".".join(words)
    assert re.fullmatch(r"(addc?|subc?|madc?\.(lo|hi))(\.cc)?\.u32", name), f"unknown PTX: {name}"
    a, b = (operand(i, np.dtype("u4")).astype("u8") for i in (1, 2))
    if name.startswith("mad"):
        a, b = a * b >> 32 if "hi" in words else a * b & 0xFFFF_FFFF, operand(3, np.dtype("u4")).astype("u8")
    b = b + (carry & words[0].endswith("c"))
    exact = a - b if name.startswith("sub") else a + b
    return exact.astype("u4"), exact >> 32 != 0


def computed(words: tuple[str, ...], operand: Operand) -> np.ndarray:
    if "ftz" in words:
        plain = tuple(word for word in words if word != "ftz")
        return rounding.flushed(computed(plain, lambda i, dtype: rounding.flushed(operand(i, dtype))))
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
    if op == "cvt":
        return rounding.converted(a, dtype_of(modifiers[-1]), modifiers[:-1])
    if op == "shf" and modifiers in (["l", "wrap"], ["r", "wrap"]):
        both, places = operand(2, dtype).astype("u8") << 32 | a, operand(3, count) & 31
        return (both << places >> 32 if modifiers[0] == "l" else both >> places).astype(dtype)
    if op in _APPROXIMATE and modifiers == ["approx"]:
        return _approximated(op, [a, operand(2, dtype)] if op == "div" else [a])
    if op in ("add", "fma") and modifiers in (["rz"], ["rm"], ["rp"]):
        factor = operand(2, dtype) if op == "fma" else np.ones_like(a)
        return rounding.fused(a, factor, operand(3 if op == "fma" else 2, dtype), modifiers[0])
    assert not modifiers, f"unknown PTX: {'.'.join(words)}"
    if op in ("shl", "shr"):
        return (operator.lshift if op == "shl" else operator.rshift)(a, operand(2, count).astype(dtype))
    if op == "bfe":
        above = 8 * dtype.itemsize - operand(3, count).astype(dtype)
        return (a >> operand(2, count).astype(dtype)) << above >> above
    if op == "selp":
        return np.where(operand(3, np.dtype(bool)), a, operand(2, dtype))
    if op in ("fma", "mad"):
        b, c = operand(2, dtype), operand(3, dtype)
        return rounding.fused(a, b, c) if dtype.kind == "f" else a * b + c
    if op == "prmt":
        return _permuted(operand(2, dtype).astype("u8") << 32 | a, operand(3, count))
    if op == "div" and dtype.kind == "f":
        return a / operand(2, dtype)
    assert op in _PLAIN, f"unknown PTX: {'.'.join(words)}"
    is_unary = op in ("neg", "abs", "not", "mov", "sqrt", "rcp", "clz")
    return _PLAIN[op](a) if is_unary else _PLAIN[op](a, operand(2, dtype))


def _approximated(op: str, operands: list[np.ndarray]) -> np.ndarray:
    """In f32 it is rounded well, where a GPU is off by an ulp or two. In f64 a GPU has only the upper 32 bits."""
    if operands[0].dtype != np.float64:
        return _APPROXIMATE[op](*(x.astype("f8") for x in operands)).astype(operands[0].dtype)
    upper = np.uint64(0xFFFF_FFFF << 32)
    return (_APPROXIMATE[op](*((x.view("u8") & upper).view("f8") for x in operands)).view("u8") & upper).view("f8")


def _permuted(eight_bytes: np.ndarray, selector: np.ndarray) -> np.ndarray:
    """Each of four nibbles picks a byte, or by its top bit that byte's sign."""
    nibbles = selector[:, None] >> np.arange(0, 16, 4, dtype="u4")
    picked = (eight_bytes[:, None] >> 8 * (nibbles & 7)).astype("u1")
    return np.where(nibbles & 8, (picked >> 7) * 255, picked).view("u4").ravel()


def _compared(test: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    is_unordered = (a != a) | (b != b)
    if test in ("nan", "num"):
        return is_unordered == (test == "nan")
    holds = _ORDERS[test.removesuffix("u")](a, b)
    return holds | is_unordered if test.endswith("u") else holds & ~is_unordered
