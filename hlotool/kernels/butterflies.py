"""Short DFTs as straight-line arithmetic, and the radices of a long one. Both serve any target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import gcd, log2
from operator import add
from typing import Any

import numpy as np

from hlotool.kernels.lengths import PRIMES

_PI = 4 * np.arctan(np.longdouble(1))
_PASS = 5  # what loading, storing and twiddling a number costs, in real additions


@dataclass(frozen=True)
class Complex:
    """Its parts are anything with `+`, `-` and `*`, by one another and by floats."""

    re: Any
    im: Any

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: "Complex") -> "Complex":
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def scaled(self, factor: Any) -> "Complex":
        return Complex(self.re * factor, self.im * factor)

    @property
    def conjugate(self) -> "Complex":
        return Complex(self.re, -self.im)

    @property
    def times_minus_i(self) -> "Complex":
        return Complex(self.im, -self.re)


def roots(numerators: Any, length: int) -> np.ndarray:
    """exp(-2πi numerator / length), with its two parts along a new last axis. Quarter turns are exact."""
    quarters, rest = np.divmod(4 * np.asarray(numerators) + length // 2, length)
    angle = (rest - length // 2).astype(np.longdouble) * _PI / (2 * length)  # within ±π/4, where sin and cos are best
    cos, sin = np.cos(angle), np.sin(angle)
    turned = np.choose(quarters % 4, [cos, -sin, -cos, sin]), np.choose(quarters % 4, [-sin, -cos, sin, cos])
    return np.stack(turned, -1).astype(np.float64)


def dft(x: Sequence[Complex]) -> list[Complex]:
    """The forward transform."""
    n = len(x)
    if n <= 2:
        return [x[0] + x[1], x[0] - x[1]] if n == 2 else list(x)
    if n in PRIMES:
        return _of_odd_prime(x)
    if coprime := next((a for a in range(2, n) if n % a == 0 and gcd(a, n // a) == 1), None):
        return _of_coprime_factors(x, coprime, n // coprime)
    a = 4 if n % 16 == 0 else next(prime for prime in PRIMES if n % prime == 0)
    columns = [dft(x[j :: n // a]) for j in range(n // a)]
    rows = [dft([_turned(column[p], j * p, n) for j, column in enumerate(columns)]) for p in range(a)]
    return [rows[k % a][k // a] for k in range(n)]


def _of_odd_prime(x: Sequence[Complex]) -> list[Complex]:
    n, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[n - j] for j in half], [x[j] - x[n - j] for j in half]
    y = {0: reduce(add, sums, x[0])}
    for k in half:
        cosines, sines = roots(np.array(half) * k, n).T.tolist()
        even = reduce(add, map(Complex.scaled, sums, cosines), x[0])
        odd = reduce(add, map(Complex.scaled, differences, sines)).times_minus_i
        y[k], y[n - k] = even - odd, even + odd
    return [y[k] for k in range(n)]


def _of_coprime_factors(x: Sequence[Complex], a: int, b: int) -> list[Complex]:
    """Good and Thomas's index map, which needs no twiddles."""
    columns = [dft([x[(b * i + a * j) % (a * b)] for i in range(a)]) for j in range(b)]
    rows = [dft([column[p] for column in columns]) for p in range(a)]
    return [rows[k % a][k % b] for k in range(a * b)]


def _turned(z: Complex, numerator: int, length: int) -> Complex:
    quarters, rest = divmod(4 * numerator, length)
    if 2 * rest == length:
        z = (z + z.times_minus_i).scaled(0.5**0.5)
    elif rest:
        return z * Complex(*roots(numerator, length).tolist())
    for _ in range(quarters):
        z = z.times_minus_i
    return z


@cache
def radices(length: int, largest: int) -> tuple[int, ...]:
    """The cheapest sequence of passes. Coprime factors share a pass where they can, which saves their twiddles."""

    def cost(passes: tuple[int, ...]) -> tuple[float, int]:
        return round(sum(_PASS + 3 * log2(radix) - _is_mixed(radix) for radix in passes), 6), sum(passes)

    return min(_factorings(length, largest), key=cost)[::-1]


def _is_mixed(radix: int) -> bool:
    return sum(radix % prime == 0 for prime in PRIMES) > 1


def _factorings(length: int, largest: int) -> Iterator[tuple[int, ...]]:
    if length == 1:
        yield ()
    for radix in range(2, min(length, max(largest, PRIMES[-1])) + 1):
        if length % radix == 0 and (radix <= largest or radix in PRIMES):
            yield from ((radix, *rest) for rest in _factorings(length // radix, min(radix, largest)))
