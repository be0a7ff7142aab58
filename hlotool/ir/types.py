"""Value types, as plain data."""

import re
from dataclasses import dataclass
from functools import cache
from math import prod

from jaxlib.mlir import ir

from hlotool.layout import Shape

_ELEMENT = re.compile(r"(complex<)?(?:bf|f|ui|i)(\d+)(?:E\w+)?>?")


@dataclass(frozen=True, slots=True)
class ValueType:
    """A tensor of static shape, unless `foreign` holds a type that no pass looks into."""

    shape: Shape = ()
    element: str = ""
    foreign: ir.Type | None = None

    @property
    def is_plain(self) -> bool:
        """Whether passes may work on it. XLA's CPU exchange of elements that share a byte can corrupt memory."""
        return (self.element == "i1" or _bits(self.element) >= 8) and 0 not in self.shape

    @property
    def is_complex(self) -> bool:
        return self.element.startswith("complex")

    @property
    def is_inexact(self) -> bool:
        return self.element.startswith(("complex", "f", "bf"))

    @property
    def real_element(self) -> str:
        return self.element.removeprefix("complex<").removesuffix(">")

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return -(-_bits(self.element) // 8)

    @property
    def bytes(self) -> int:
        return self.size * self.element_bytes

    def reshaped(self, shape: Shape) -> "ValueType":
        return ValueType(shape, self.element)


def from_mlir(mlir_type: ir.Type) -> ValueType:
    if isinstance(mlir_type, ir.RankedTensorType) and mlir_type.has_static_shape and mlir_type.encoding is None:
        element = str(mlir_type.element_type)
        if _ELEMENT.fullmatch(element):
            return ValueType(tuple(mlir_type.shape), element)
    return ValueType(foreign=mlir_type)


def to_mlir(value_type: ValueType) -> ir.Type:
    if value_type.foreign is not None:
        return value_type.foreign
    return ir.RankedTensorType.get(value_type.shape, ir.Type.parse(value_type.element))


@cache
def _bits(element: str) -> int:
    match = _ELEMENT.fullmatch(element)
    return int(match[2]) * (2 if match[1] else 1) if match else 0
