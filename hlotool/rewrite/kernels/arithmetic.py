"""Spells pointwise ops as a sweep's steps, which work on real numbers. Complex ops are spelled as XLA does."""

from collections.abc import Sequence
from math import inf
from typing import Any

from hlotool.ir import Kind, Node, constants, names
from hlotool.kernels.description import ELEMENT_BYTES, Step, Sweep

Parts = tuple[int, ...]
"""The steps that give a real number, or the two parts of a complex one."""

_ON_MASKS = frozenset({"and", "or", "not", "select"})
_ON_INTEGERS = frozenset({"add", "subtract", "multiply", "negate", "select"})
_ON_COMPLEX = _ON_INTEGERS | {"divide", "complex", "conj", "square", "scale_up", "scale_down", "mask"}
_ON_FLOATS = _ON_INTEGERS | {"divide", "real", "imag", "square", "sqrt", "abs", "maximum", "minimum", "mask"}


def can_spell(node: Node) -> bool:
    if node.kind is not Kind.POINTWISE or any(x.type.real_element not in ELEMENT_BYTES for x in (node, *node.operands)):
        return False
    if node.stays_with_xla:
        return False
    op, source = _op(node), node.operands[0].type
    if op == "compare":
        return not source.is_complex and source.element != "i1" and "TOTALORDER" not in str(node.attributes)
    if node.attributes or (op == "abs" and source.is_complex):
        return False
    if op == "convert":
        return node.type.is_inexact
    if node.type.is_inexact:
        return op in (_ON_COMPLEX if node.type.is_complex else _ON_FLOATS)
    return op in (_ON_MASKS if node.type.element == "i1" else _ON_INTEGERS)


def _op(node: Node) -> str:
    return node.name.partition(".")[2]


class Steps:
    """Builds one sweep. Equal steps are merged."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._known: dict[tuple[Any, ...], int] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def leaf(self, op: str, element: str, value: Any) -> int:
        return self._add(Step(op, element, (), value))

    def constant(self, value: complex, element: str) -> int:
        return self.leaf("constant", element, float(value.real) if element.startswith("f") else int(value.real))

    def __call__(self, op: str, *operands: int, element: str = "") -> int:
        """By default it has its last operand's type."""
        return self._add(Step(op, element or self._steps[operands[-1]].element, operands))

    def select(self, mask: int, chosen: Parts, other: Parts) -> Parts:
        return tuple(self("select", mask, *pair) for pair in zip(chosen, other, strict=True))

    def pointwise(self, node: Node, operands: Sequence[Parts]) -> Parts:
        op, first, element = _op(node), operands[0], node.type.real_element
        if direction := constants.comparison_of(node):
            return (self(direction, *first, *operands[1], element="i1"),)
        if op in ("convert", "real", "imag"):
            parts = [x if self._steps[x].element == element else self("convert", x, element=element) for x in first]
            return (*parts, self.constant(0, element))[op == "imag" :][: 1 + node.type.is_complex]
        if op == "complex":
            return (*first, *operands[1])
        if op == "conj":
            return first[0], self("negate", first[1])
        if op == "select":
            return self.select(first[0], *operands[1:])
        if op == "mask":
            (mask,), zero = operands[1], self.constant(0, element)
            products = tuple(self("multiply", part, mask) for part in first)
            return self.select(self("NE", mask, zero, element="i1"), products, (zero,) * len(first))
        if node.name in names.SCALINGS:
            return tuple(self(names.SCALINGS[node.name].partition(".")[2], part, *operands[1]) for part in first)
        if op == "square":
            return self._square(*first) if node.type.is_complex else (self("multiply", *first, *first),)
        if node.type.is_complex and op in ("multiply", "divide"):
            return (self._product if op == "multiply" else self._quotient)(*first, *operands[1])
        return tuple(self(op, *parts) for parts in zip(*operands, strict=True))

    def sweep(self, length: int, results: Parts) -> Sweep:
        """Without the steps that no result needs."""
        live = set(results)
        for number in reversed(range(len(self._steps))):
            live.update(self._steps[number].operands if number in live else ())
        place = {number: place for place, number in enumerate(sorted(live))}
        steps = [self._steps[number] for number in place]
        renumbered = tuple(step._replace(operands=tuple(place[x] for x in step.operands)) for step in steps)
        return Sweep(length, renumbered, tuple(place[result] for result in results))

    def _add(self, step: Step) -> int:
        key = (*step[:3], repr(step.value))  # 0.0 == -0.0
        if key not in self._known:
            self._known[key] = len(self._steps)
            self._steps.append(step)
        return self._known[key]

    def _product(self, a: int, b: int, c: int, d: int) -> Parts:
        ac, bd, ad, bc = (self("multiply", *pair) for pair in ((a, c), (b, d), (a, d), (b, c)))
        return self("subtract", ac, bd), self("add", ad, bc)

    def _square(self, a: int, b: int) -> Parts:
        """The real part of a finite number on a diagonal is 0, even where a + b or a - b overflows."""
        product, element, size = self("multiply", a, b), self._steps[a].element, self("abs", a)
        is_finite = self("LT", size, self.constant(inf, element), element="i1")
        is_diagonal = self("and", is_finite, self("EQ", size, self("abs", b), element="i1"))
        real = self("multiply", self("subtract", a, b), self("add", a, b))
        return self("select", is_diagonal, self.constant(0, element), real), self("add", product, product)

    def _quotient(self, a: int, b: int, c: int, d: int) -> Parts:
        """Smith's method, which scales by the divisor's larger part so that nothing overflows early."""
        is_steep = self("LT", self("abs", c), self("abs", d), element="i1")
        small, large, x, y = self.select(is_steep, (c, d, a, b), (d, c, b, a))
        ratio = self("divide", small, large)
        divisor = self("add", self("multiply", small, ratio), large)
        real, scaled = self("add", self("multiply", x, ratio), y), self("multiply", y, ratio)
        imaginary = self("select", is_steep, self("subtract", scaled, x), self("subtract", x, scaled))
        return self._with_limits((self("divide", real, divisor), self("divide", imaginary, divisor)), a, b, c, d)

    def _with_limits(self, quotient: Parts, a: int, b: int, c: int, d: int) -> Parts:
        """Where both parts are NaN, gives what C99 does for a zero divisor and for one infinite operand."""
        zero, one, infinity = (self.constant(number, self._steps[a].element) for number in (0, 1, inf))

        def test(direction: str, join: str, bound: int | None, *parts: int) -> int:
            sizes = (self("abs", part) for part in parts)
            return self(
                join, *(self(direction, size, size if bound is None else bound, element="i1") for size in sizes)
            )

        def signs(*parts: int) -> Parts:
            units = (self("select", self("EQ", self("abs", x), infinity, element="i1"), one, zero) for x in parts)
            return tuple(self("copysign", unit, part) for unit, part in zip(units, parts, strict=True))

        def times(factor: int, parts: Parts) -> Parts:
            return tuple(self("multiply", factor, part) for part in parts)

        def over(z: Parts, w: Parts) -> Parts:
            return self._product(z[0], z[1], w[0], self("negate", w[1]))

        cases = [
            (
                test("LT", "and", infinity, a, b),
                test("EQ", "or", infinity, c, d),
                times(zero, over((a, b), signs(c, d))),
            ),
            (
                test("EQ", "or", infinity, a, b),
                test("LT", "and", infinity, c, d),
                times(infinity, over(signs(a, b), (c, d))),
            ),
            (test("EQ", "or", None, a, b), test("EQ", "and", zero, c, d), times(self("copysign", infinity, c), (a, b))),
        ]
        limit = quotient
        for of_dividend, of_divisor, value in cases:
            limit = self.select(self("and", of_dividend, of_divisor), value, limit)
        return self.select(test("NE", "and", None, *quotient), limit, quotient)
