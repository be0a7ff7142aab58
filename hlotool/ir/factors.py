"""Evaluates a scalar factor. JAX spells that of norm="ortho" from a complex array of the transform's lengths."""

import re
from collections.abc import Mapping

from hlotool.ir import constants
from hlotool.ir.builder import Builder
from hlotool.ir.graph import Kind, Node

_COMPLEX = re.compile(r"\((-?[\d.eE+-]+),(-?[\d.eE+-]+)\)")
_MOST_OPS = 16
_MOST_LENGTHS = 16


def value_of(scalar: Node, bound: Mapping[Node, Node] | None = None) -> complex | None:
    if scalar.kind is Kind.CONSTANT and scalar.detail is not None:
        return complex(scalar.detail)
    sources = [scalar]
    for node in sources:
        if len(sources) < _MOST_OPS:
            sources += node.operands
    spelled = {node: parts for node in sources if (parts := _as_concatenation(node))}
    value = constants.evaluate(scalar, {**spelled, **(bound or {})})
    return None if value is None else complex(value)


def _as_concatenation(node: Node) -> Node | None:
    """The bindings cannot hand a complex constant to Python, so its elements are read from its printed form."""
    if node.kind is not Kind.CONSTANT or node.literal is None or not node.type.is_complex:
        return None
    if len(node.shape) != 1 or node.type.size > _MOST_LENGTHS:
        return None
    build, text = Builder(), node.literal.operation.get_asm(use_local_scope=True)
    parts = [
        build.scalar(complex(float(real), float(imag)), node.type.element) for real, imag in _COMPLEX.findall(text)
    ]
    return build.concatenate([build.reshape(part, (1,)) for part in parts], 0) if len(parts) == node.type.size else None
