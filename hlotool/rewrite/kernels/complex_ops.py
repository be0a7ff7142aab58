"""Complex ops, spelled on their parts. Each has XLA's limits at zeros and infinities."""

from math import inf

from hlotool.rewrite.kernels.op_list import OpList, Parts

_SAFE_EXPONENTS = {"f32": 80, "f64": 700}


def product(ops: OpList, a: int, b: int, c: int, d: int) -> Parts:
    ac, bd, ad, bc = (ops("multiply", *pair) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return ops("subtract", ac, bd), ops("add", ad, bc)


def square(ops: OpList, a: int, b: int) -> Parts:
    """The real part of a finite number on a diagonal is 0, even where a + b or a - b overflows."""
    both, element, size = ops("multiply", a, b), ops.elements[a], ops("abs", a)
    is_finite = ops("LT", size, ops.constant(inf, element), element="i1")
    is_diagonal = ops("and", is_finite, ops("EQ", size, ops("abs", b), element="i1"))
    real = ops("multiply", ops("subtract", a, b), ops("add", a, b))
    return ops("select", is_diagonal, ops.constant(0, element), real), ops("add", both, both)


def quotient(ops: OpList, a: int, b: int, c: int, d: int) -> Parts:
    """Smith's method, which scales by the divisor's larger part so that nothing overflows early."""
    is_steep = ops("LT", ops("abs", c), ops("abs", d), element="i1")
    small, large, x, y = ops.select(is_steep, (c, d, a, b), (d, c, b, a))
    ratio = ops("divide", small, large)
    divisor = ops("add", ops("multiply", small, ratio), large)
    real, scaled = ops("add", ops("multiply", x, ratio), y), ops("multiply", y, ratio)
    imaginary = ops("select", is_steep, ops("subtract", scaled, x), ops("subtract", x, scaled))
    return _with_limits(ops, (ops("divide", real, divisor), ops("divide", imaginary, divisor)), a, b, c, d)


def _with_limits(ops: OpList, plain: Parts, a: int, b: int, c: int, d: int) -> Parts:
    """Where both parts are NaN, gives what C99 does for a zero divisor and for one infinite operand."""
    zero, one, infinity = (ops.constant(number, ops.elements[a]) for number in (0, 1, inf))

    def test(direction: str, join: str, bound: int | None, *parts: int) -> int:
        sizes = (ops("abs", part) for part in parts)
        return ops(join, *(ops(direction, size, size if bound is None else bound, element="i1") for size in sizes))

    def signs(*parts: int) -> Parts:
        units = (ops("select", ops("EQ", ops("abs", x), infinity, element="i1"), one, zero) for x in parts)
        return tuple(ops("copysign", unit, part) for unit, part in zip(units, parts, strict=True))

    def times(factor: int, parts: Parts) -> Parts:
        return tuple(ops("multiply", factor, part) for part in parts)

    def over(z: Parts, w: Parts) -> Parts:
        return product(ops, z[0], z[1], w[0], ops("negate", w[1]))

    cases = [
        (test("LT", "and", infinity, a, b), test("EQ", "or", infinity, c, d), times(zero, over((a, b), signs(c, d)))),
        (
            test("EQ", "or", infinity, a, b),
            test("LT", "and", infinity, c, d),
            times(infinity, over(signs(a, b), (c, d))),
        ),
        (test("EQ", "or", None, a, b), test("EQ", "and", zero, c, d), times(ops("copysign", infinity, c), (a, b))),
    ]
    limit = plain
    for of_dividend, of_divisor, value in cases:
        limit = ops.select(ops("and", of_dividend, of_divisor), value, limit)
    return ops.select(test("NE", "and", None, *plain), limit, plain)


def exponential(ops: OpList, a: int, b: int) -> Parts:
    """A large modulus is applied as two factors, since a part may be finite where the modulus is not."""
    zero, half, one, safe = (ops.constant(x, ops.elements[a]) for x in (0, 0.5, 1, _SAFE_EXPONENTS[ops.elements[a]]))
    is_large = ops("GT", a, safe, element="i1")
    factor = ops("exponential", ops("select", is_large, ops("multiply", a, half), a))
    factor, again = ops.select(
        ops("NE", a, zero, element="i1"), (factor, ops("select", is_large, factor, one)), (one, one)
    )
    real, imaginary = (ops("multiply", ops("multiply", factor, ops(turn, b)), again) for turn in ("cosine", "sine"))
    return real, ops("select", ops("EQ", b, zero, element="i1"), zero, imaginary)


def modulus(ops: OpList, a: int, b: int) -> Parts:
    """It scales by the larger part, so that nothing overflows early."""
    sizes = ops("abs", a), ops("abs", b)
    large, small = ops("maximum", *sizes), ops("minimum", *sizes)
    ratio = ops("divide", small, large)
    root = ops("sqrt", ops("add", ops("multiply", ratio, ratio), ops.constant(1, ops.elements[a])))
    result = ops("multiply", large, root)
    return (ops("select", ops("NE", result, result, element="i1"), small, result),)
