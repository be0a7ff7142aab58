"""Proves that a value is the same on all devices of a group."""

from functools import cache, partial

import numpy as np

from hlotool.ir import constants, names
from hlotool.ir.graph import Effect, Graph, Kind, Node
from hlotool.ir.groups import Groups

_MAY_ASK_DEVICE = (*names.DEVICE_IDS.values(), "func.call", "stablehlo.composite")
_WIDE_INTEGERS = ("i32", "ui32", "i64", "ui64")


class Variation:
    """An argument may differ between any two devices, and so may all that is computed from it."""

    def __init__(self, graph: Graph) -> None:
        self._analysed = cache(partial(_analysed, graph))

    def is_uniform(self, node: Node, groups: Groups) -> bool:
        return node in self._analysed(groups)[0]

    def by_device(self, node: Node, groups: Groups) -> np.ndarray | None:
        """A scalar's value on each device, laid out as the groups' rows, if it depends on nothing but the device."""
        return self._analysed(groups)[1].get(node)


def _analysed(graph: Graph, groups: Groups) -> tuple[set[Node], dict[Node, np.ndarray]]:
    devices = np.array(groups.rows)
    uniform: set[Node] = set()
    known: dict[Node, np.ndarray] = {}  # single numbers, such as an axis index, on each device
    for node in graph.nodes:
        if node.kind is Kind.OPAQUE and node.name == names.DEVICE_IDS[groups.across_partitions]:
            known[node] = devices
        elif (numbers := _evaluate(node, known)) is not None:
            known[node] = np.broadcast_to(numbers, devices.shape)
        elif _stays_uniform(node, groups, uniform.issuperset(node.operands)):
            uniform.add(node)
        if node in known and _same_bits_in_each_row(known[node]):
            uniform.add(node)
    return uniform, known


def _stays_uniform(node: Node, groups: Groups, has_uniform_operands: bool) -> bool:
    if (gathered := node.gathered_from) is None:
        return has_uniform_operands and is_function_of_operands(node)
    return gathered == groups or (has_uniform_operands and bool(gathered.times(groups)))


def _same_bits_in_each_row(numbers: np.ndarray) -> bool:
    bits = np.ascontiguousarray(numbers).view(np.uint8).reshape(*numbers.shape, -1)
    return bool((bits == bits[:, :1]).all())


def is_function_of_operands(node: Node) -> bool:
    return node.effect is Effect.NONE and not node.regions and node.name not in _MAY_ASK_DEVICE


def _evaluate(node: Node, known: dict[Node, np.ndarray]) -> np.ndarray | None:
    """Covers the two ways of finding an axis index: arithmetic on the device's id, and a table indexed by it."""
    if node.type.size != 1:
        return None
    if node.kind is Kind.READ_WINDOW and len(node.operands[0].shape) == 1 and node.operands[1] in known:
        table = constants.literal(node.operands[0]) if node.type.element in (*_WIDE_INTEGERS, "f32", "f64") else None
        return None if table is None else table[np.clip(known[node.operands[1]], 0, len(table) - 1)]
    if not all(operand in known for operand in node.operands):
        return None
    operands = [known[operand] for operand in node.operands]
    if node.is_view:
        return operands[0]
    if not all(value.type.element in (*_WIDE_INTEGERS, *_tested(node)) for value in (node, *node.operands)):
        return None
    operands = [numbers.astype(np.int64) for numbers in operands]
    is_arithmetic = node.kind is Kind.POINTWISE or node.value is not None
    result = constants.compute(node, operands) if is_arithmetic and all(map(_is_small, operands)) else None
    return result if result is not None and _is_small(result) else None


def _tested(node: Node) -> tuple[str, ...]:
    """Truths are followed from a comparison into a select, as in JAX's check for a negative index."""
    return ("i1",) if node.name.partition(".")[2] in ("compare", "and", "or", "select") else ()


def _is_small(numbers: np.ndarray) -> bool:
    """In this range NumPy and every wide integer type agree."""
    return bool(((numbers >= 0) & (numbers < 1 << 31)).all())
