"""Transforms one vector of rows in place, in a work buffer that stays in the cache.

A *slot* holds a vector of real parts and one of imaginary parts. Passes decimate in frequency, depth first, and leave
the result scrambled. Whoever reads it next looks each index up, so no pass is spent on putting it in order.
"""

from collections.abc import Callable
from functools import cached_property, partial
from math import prod

import numpy as np
from llvmlite import ir

from hlotool.kernels import butterflies
from hlotool.kernels.butterflies import Complex
from hlotool.kernels.code import I64, POINTER, TYPES, Value
from hlotool.kernels.cpu.vectors import VectorCode
from hlotool.kernels.description import ELEMENT_BYTES
from hlotool.kernels.ops import Dft

_ALIASING_BYTES = 1 << 10  # strides that are multiples of this crowd a butterfly's slots into few cache sets

Callees = dict[str, Callable[[ir.Module], None]]
"""Functions that many kernels call, each with what writes it. On one machine, its name says all about it."""


class Transformer:
    """Places are byte offsets in the buffer. An imaginary part lies one vector after its real part."""

    def __init__(self, dft: Dft, precision: str, lanes: int, largest_radix: int) -> None:
        self._type, self._length = dft.type, dft.length
        self._precision, self._lanes = precision, lanes
        self._vector = lanes * ELEMENT_BYTES[precision]
        # A real transform of even length runs as a complex one of half that length.
        self._is_packed = "R" in self._type and self._length % 2 == 0
        self._points = self._length // 2 if self._is_packed else self._length
        self._radices = butterflies.radices(self._points, largest_radix)
        self._strides: list[int] = []
        size = 2 * self._vector
        for radix in reversed(self._radices):
            self._strides.insert(0, size + (2 * self._vector if size % _ALIASING_BYTES == 0 else 0))
            size = radix * self._strides[0]
        self._spare = size  # the slot of a packed transform's middle frequency
        self.bytes = size + 2 * self._vector
        self.callees: Callees = {}

    @cached_property
    def input_places(self) -> list[int]:
        return self._places(self._in_order, is_real=self._type == "RFFT")

    @cached_property
    def output_places(self) -> list[int]:
        return self._places(self._scrambled, is_real=self._type == "IRFFT")

    @cached_property
    def _in_order(self) -> list[int]:
        return _offsets(self._radices, self._strides)

    @cached_property
    def _scrambled(self) -> list[int]:
        return _offsets(self._radices[::-1], self._strides[::-1])

    def _places(self, slots: list[int], is_real: bool) -> list[int]:
        if not self._is_packed:
            return slots if is_real or "R" not in self._type else slots[: self._length // 2 + 1]
        return [slot + part for slot in slots for part in (0, self._vector)] if is_real else [*slots, self._spare]

    def prefetches(self, wanted: int) -> int:
        """How many addresses one transform reads from its queue, to get through at least those `wanted`."""
        return sum(self._points // radix * self._share(radix, wanted) for radix in self._radices)

    def _share(self, radix: int, wanted: int) -> int:
        return -(-wanted * radix // (self._points * len(self._radices)))

    def write(self, code: VectorCode, buffer: Value, queue: Value, wanted: int) -> None:
        """The butterflies prefetch the addresses in the `queue` as they go, so that memory works while they do."""
        if self._type == "IRFFT":
            self._pack(code, buffer) if self._is_packed else self._mirror(code, buffer)
        elif self._type == "RFFT" and not self._is_packed:
            with code.loop(self._length) as index:
                imaginary = buffer + code.look_up(self._in_order, index) + self._vector
                code.store(code.constant(self._precision, 0.0), imaginary, self._vector)
        # With the two parts swapped, a forward transform is an inverse one.
        parts = [buffer, buffer + self._vector][:: -1 if self._type.startswith("I") else 1]
        shares = code.table([self._share(radix, wanted) for radix in self._radices] or [0])
        name = "_".join(map(str, ("passes", self._precision, self._lanes, *self._radices)))
        code.call(name, ir.VoidType(), *parts, queue, shares)
        self.callees[name] = partial(self._write_passes, name)
        if self._type == "RFFT" and self._is_packed:
            self._unpack(code, buffer)

    def _write_passes(self, name: str, module: ir.Module) -> None:
        code = VectorCode(module, name, [POINTER] * 4, self._lanes)
        *parts, queue, shares = code.parameters
        self._cursor = code.variable(POINTER)
        self._shares = {radix: code.load(shares + 8 * depth, I64, 8) for depth, radix in enumerate(self._radices)}
        code.store(queue, self._cursor)
        if self._radices:
            self._pass(code, Complex(*parts), 0)
        code.builder.ret_void()

    def _pass(self, code: VectorCode, block: Complex, depth: int) -> None:
        radix, stride, rest = self._radices[depth], self._strides[depth], self._radices[depth + 1 :]
        if not rest:
            self._butterfly(code, block, radix, stride, None)
            return
        exponents = np.outer(range(prod(rest)), range(1, radix))
        twiddles = code.table(butterflies.roots(exponents, radix * prod(rest)), self._precision)
        with code.loop(prod(rest)) as index:
            offset = code.look_up(_offsets(rest, self._strides[depth + 1 :]), index)
            own = twiddles + index * ((radix - 1) * 2 * ELEMENT_BYTES[self._precision])
            self._butterfly(code, block + Complex(offset, offset), radix, stride, own)
        with code.loop(radix) as index:
            self._pass(code, block + Complex(index * stride, index * stride), depth + 1)

    def _butterfly(self, code: VectorCode, first: Complex, radix: int, stride: int, twiddles: Value | None) -> None:
        queue, share = code.load(self._cursor, POINTER), self._shares[radix]
        code.store(queue + share * 8, self._cursor)
        with code.builder.if_then((code.index(0) < share).llvm), code.loop(share) as place:
            code.prefetch(code.load(queue + place * 8, POINTER, 8))
        slots = [first + Complex(index * stride, index * stride) for index in range(radix)]
        for index, z in enumerate(butterflies.dft([self._load(code, slot) for slot in slots])):
            self._store(code, z * self._root(code, twiddles, index - 1) if index and twiddles else z, slots[index])

    def _unpack(self, code: VectorCode, buffer: Value) -> None:
        """Separates the spectra of the even and the odd samples, and joins them into that of the real row."""
        first, zero = self._load(code, self._slot(buffer, 0)), code.constant(self._precision, 0.0)
        self._store(code, Complex(first.re + first.im, zero), self._slot(buffer, 0))
        self._store(code, Complex(first.re - first.im, zero), self._slot(buffer, self._spare))
        self._join_mirror_images(code, buffer, self._scrambled, sign=1, scale=0.5)

    def _pack(self, code: VectorCode, buffer: Value) -> None:
        """Undoes `_unpack`, but for a factor of 2."""
        first, middle = (self._load(code, self._slot(buffer, place)).re for place in (0, self._spare))
        self._store(code, Complex(first + middle, first - middle), self._slot(buffer, 0))
        self._join_mirror_images(code, buffer, self._in_order, sign=-1, scale=1)

    def _join_mirror_images(self, code: VectorCode, buffer: Value, slots: list[int], sign: int, scale: float) -> None:
        if not (pairs := self._points // 2):
            return
        turns = butterflies.roots(sign * np.arange(1, pairs + 1), self._length) * sign * scale
        twiddles = code.table(turns, self._precision)
        with code.loop(pairs) as index:
            low, high = (self._slot(buffer, code.look_up(side[:pairs], index)) for side in (slots[1:], slots[::-1]))
            a, b = self._load(code, low), self._load(code, high).conjugate
            even, odd = (a + b).scaled(scale), (a - b).times_minus_i * self._root(code, twiddles, index)
            self._store(code, even + odd, low)
            self._store(code, (even - odd).conjugate, high)

    def _mirror(self, code: VectorCode, buffer: Value) -> None:
        """Completes a spectrum of odd length."""
        code.store(code.constant(self._precision, 0.0), buffer + self._vector, self._vector)
        half = self._length // 2
        with code.loop(half) as index:
            sides = (self._in_order[1 : half + 1], self._in_order[:half:-1])
            low, high = (self._slot(buffer, code.look_up(side, index)) for side in sides)
            self._store(code, self._load(code, low).conjugate, high)

    def _slot(self, buffer: Value, place: Value | int) -> Complex:
        return Complex(buffer + place, buffer + place + self._vector)

    def _load(self, code: VectorCode, slot: Complex) -> Complex:
        vector = code.type_of(self._precision)
        return Complex(code.load(slot.re, vector, self._vector), code.load(slot.im, vector, self._vector))

    def _store(self, code: VectorCode, z: Complex, slot: Complex) -> None:
        code.store(z.re, slot.re, self._vector)
        code.store(z.im, slot.im, self._vector)

    def _root(self, code: VectorCode, table: Value, index: Value | int) -> Complex:
        size = ELEMENT_BYTES[self._precision]
        addresses = (table + index * (2 * size) + part for part in (0, size))
        return Complex(*(code.splat(code.load(address, TYPES[self._precision], size)) for address in addresses))


def _offsets(radices: tuple[int, ...], strides: list[int]) -> list[int]:
    """Of each index, whose major digit has the first radix."""
    offsets = [0]
    for radix, stride in zip(radices, strides, strict=True):
        offsets = [offset + digit * stride for offset in offsets for digit in range(radix)]
    return offsets
