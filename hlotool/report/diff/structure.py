"""A program as a graph with no names, and its one canonical listing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b

_REPEATED_LINES = 40  # a longer body is listed once, however many ops call it


@dataclass(eq=False)
class Op:
    opcode: str
    type: str = ""
    attributes: str = ""
    operands: tuple["Use", ...] = ()
    bodies: tuple["Body", ...] = ()
    source: str = ""
    is_ordered: bool = False  # it has side effects, so its place among its like has meaning
    digest: str = field(init=False)  # equal for ops that compute the same thing in the same way

    def __post_init__(self) -> None:
        operands = [(op.digest, index) for op, index in self.operands]
        self.digest = _digest(self.opcode, self.type, self.attributes, operands, [b.digest for b in self.bodies])


Use = tuple[Op, int | None]  # with the number of the result, if there are several


@dataclass(eq=False)
class Body:
    ops: list[Op]
    parameters: list[Op]
    end: Op

    @cached_property
    def order(self) -> list[Op]:
        """Parameters, then what each side effect needs, then what each result needs, depth first."""
        own = set(self.ops)
        used = {needed for op in self.ops for needed in _needs(op)}
        unused = sorted((op for op in self.ops if op not in used and op is not self.end), key=lambda op: op.digest)
        order: dict[Op, None] = {}
        for root in (*self.parameters, *(op for op in self.ops if op.is_ordered), *unused, self.end):
            stack = [(root, _needs(root))]
            while stack:
                needed = next((op for op in stack[-1][1] if op in own and op not in order), None)
                if needed is None:
                    order[stack.pop()[0]] = None
                else:
                    stack.append((needed, _needs(needed)))
        return list(order)

    @cached_property
    def captured(self) -> list[Op]:
        own = set(self.order)
        return list(dict.fromkeys(needed for op in self.order for needed in _needs(op) if needed not in own))

    @cached_property
    def digest(self) -> str:
        return _digest([op.digest for op in self.order])

    @cached_property
    def length(self) -> int:
        return sum(1 + sum(body.length for body in op.bodies) for op in self.order)


@dataclass(frozen=True)
class Line:
    op: Op
    depth: int
    operands: tuple[tuple[int, int | None], ...]  # the lines that define them
    repeats: tuple[int, ...]  # the lines of the ops that list its bodies, where they are not listed here


def listing(body: Body) -> list[Line]:
    lines: list[Line] = []
    line_of: dict[Op, int] = {}
    listed_under: dict[Body, int] = {}

    def write(body: Body, depth: int) -> None:
        for op in body.order:
            line_of[op] = number = len(lines)
            known = [inner for inner in op.bodies if inner in listed_under and inner.length > _REPEATED_LINES]
            operands = tuple((line_of[operand], index) for operand, index in op.operands)
            lines.append(Line(op, depth, operands, tuple(listed_under[inner] for inner in known)))
            for inner in op.bodies:
                if inner not in known:
                    listed_under.setdefault(inner, number)
                    write(inner, depth + 1)

    write(body, 0)
    return lines


def _needs(op: Op) -> Iterator[Op]:
    yield from (operand for operand, _ in op.operands)
    for body in op.bodies:
        yield from body.captured


def _digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()
