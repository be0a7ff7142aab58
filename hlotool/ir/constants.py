"""Evaluates the few numbers that JAX spells as small programs: indices, loop bounds and normalisations."""

from collections.abc import Callable, Mapping

import numpy as np

from hlotool.ir.graph import Kind, Node

_LARGEST = 16  # elements
_DEEPEST = 12
_DTYPES = {
    "i32": np.int32,
    "i64": np.int64,
    "f32": np.float32,
    "f64": np.float64,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}
_ARITHMETIC: dict[str, np.ufunc] = {
    "stablehlo.add": np.add,
    "stablehlo.multiply": np.multiply,
    "stablehlo.negate": np.negative,
    "stablehlo.subtract": np.subtract,
}
_INEXACT: dict[str, np.ufunc] = {"stablehlo.divide": np.divide, "stablehlo.sqrt": np.sqrt}


def evaluate(node: Node, bound: Mapping[Node, Node] | None = None) -> np.ndarray | None:
    """`bound` gives values to parameters. Integers are exact. Floats may differ from XLA's in rounding."""

    def value(node: Node, depth: int) -> np.ndarray | None:
        node = (bound or {}).get(node, node)
        if node not in seen:
            seen[node] = None
            if depth and node.type.element in _DTYPES and node.type.size <= _LARGEST and (step := _step(node)):
                operands = [value(operand, depth - 1) for operand in node.operands]
                if all(operand is not None for operand in operands):
                    seen[node] = np.asarray(step(*operands)).astype(_DTYPES[node.type.element])
        return seen[node]

    seen: dict[Node, np.ndarray | None] = {}
    with np.errstate(all="ignore"):
        return value(node, _DEEPEST)


def integer(node: Node, bound: Mapping[Node, Node] | None = None) -> int | None:
    number = None if node.type.is_inexact or node.type.size != 1 else evaluate(node, bound)
    return None if number is None else int(number.item())


def _step(node: Node) -> Callable[..., np.ndarray] | None:
    if node.kind is Kind.CONSTANT:
        if node.detail is not None:
            return lambda: np.array(node.detail)
        if node.literal is not None and not node.type.is_complex:
            literal = np.array(node.literal.attributes["value"])
            return (lambda: literal) if literal.shape == node.shape else None
    if node.kind is Kind.RESHAPE:
        return lambda x: x.reshape(node.shape)
    if node.kind is Kind.BROADCAST and not node.axes:
        return lambda x: np.broadcast_to(x, node.shape)
    if node.kind is Kind.CONCATENATE:
        return lambda *parts: np.concatenate(parts, node.axes[0])
    if node.kind is Kind.REDUCE and (combine := _ARITHMETIC.get(node.detail)):
        return lambda x, initial: combine(combine.reduce(x, node.axes), initial)
    if node.kind is not Kind.POINTWISE or node.attributes:
        return None
    if node.detail == "stablehlo.convert":
        source = node.operands[0].type
        keeps_value = node.type.is_complex or not (source.is_complex or (source.is_inexact > node.type.is_inexact))
        return np.asarray if keeps_value else None
    return _ARITHMETIC.get(node.detail) or (_INEXACT.get(node.detail) if node.type.is_inexact else None)
