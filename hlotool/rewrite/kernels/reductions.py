"""Reductions that end a segment. The kernel stores partial results, in a fixed order, and XLA finishes them."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import nan, prod
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Builder, Graph, Kind, New, Node, ValueType
from hlotool.kernels.scalars import COMPARISONS, REDUCING, SCALARS
from hlotool.layout import view as views
from hlotool.layout.index_map import IndexMap
from hlotool.layout.view import Factor
from hlotool.rewrite.kernels import copies

_MOST_SERIAL = 256  # rows in one running sum, whose rounding grows with their number
_LOGIC: dict[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "select": lambda mask, x, y: x if mask else y,
}


@dataclass(frozen=True)
class Reduction:
    node: Node
    function: str
    axes: tuple[int, ...]

    @staticmethod
    def of(node: Node) -> "Reduction | None":
        if node.kind is Kind.REDUCE:
            function, array = node.name.removeprefix("stablehlo."), node.operands[0].type
            is_known = function in REDUCING and array.real_element in SCALARS[function].elements
            return (
                Reduction(node, function, node.axes)
                if is_known and (function == "add" or not array.is_complex)
                else None
            )
        if node.kind is Kind.DOT:
            return (
                Reduction(node, "add", tuple(axis for axis, _ in node.dot_axes.contracted))
                if _is_inner_product(node)
                else None
            )
        is_pair = node.name == "stablehlo.reduce" and len(node.operands) == 4 and not node.unpartitioned
        if is_pair and [x.type.element[0] for x in node.operands[:2]] == ["f", "i"] and _are_wide(node.operands):
            function = next((name for name in REDUCING[1:] if _picks_first(node.regions[0], name)), "")
            return Reduction(node, function, tuple(dict(node.attributes)["dimensions"])) if function else None
        return None

    @property
    def has_index(self) -> bool:
        """Whether it is `argmax` or `argmin`."""
        return self.node.result_types is not None

    @property
    def arrays(self) -> tuple[Node, ...]:
        return self.node.operands[: 1 if self.node.kind is Kind.REDUCE else 2]

    @property
    def types(self) -> tuple[ValueType, ...]:
        return self.node.result_types or (self.node.type,)

    def finished(self, build: Builder, partials: Sequence[Node], new: New) -> Node:
        """Each of the `partials` has an axis more, which comes first."""
        node, is_whole = self.node, partials[0].shape[0] == 1  # XLA drops the start of a reduction of one element
        if self.has_index:
            starts = list(map(new, node.operands[2:]))
            if is_whole:
                partials = [build.pad(x, start, {0: (0, 1, 0)}) for x, start in zip(partials, starts, strict=True)]
            attributes = dict(node.attributes) | {"dimensions": ir.DenseI64ArrayAttr.get([0])}
            return build.add(replace(node, operands=(*partials, *starts), attributes=tuple(attributes.items())))
        if is_whole and self.function == "add":
            return build.reshape(partials[0], node.shape)
        if is_whole:
            start = build.broadcast(new(node.operands[1]), node.shape, ())
            return build.pointwise(self.function, build.reshape(partials[0], node.shape), start)
        start = build.scalar(0, node.type.element) if node.kind is Kind.DOT else new(node.operands[1])
        return build.add(Node(Kind.REDUCE, (partials[0], start), node.type, (0,), name=f"stablehlo.{self.function}"))


@dataclass(frozen=True)
class Partials:
    """How a kernel reduces: along its rows, or else from row to row."""

    reduction: Reduction
    count: int  # for each element of the result
    stores: dict[IndexMap, list[IndexMap]]  # each with the channels of the operand that go there
    serial: frozenset[tuple[int, int, int]]  # digits: a batch axis, the length of its minor part, and a size

    @property
    def types(self) -> list[ValueType]:
        return [each.reshaped((self.count, *each.shape)) for each in self.reduction.types]


def partials_of(reduction: Reduction, at: IndexMap, parallel_rows: int) -> Partials | None:
    """`at` covers its operands. None if a row is reduced in part, or if too few rows would be left."""
    shape, size = reduction.arrays[0].shape, reduction.types[0].size
    kept = [axis for axis in range(len(shape)) if axis not in reduction.axes]
    strides = dict(zip(kept, views.strides_of([shape[axis] for axis in kept]), strict=True))
    if (located := at.located(shape)) is None:
        return None
    rows: dict[tuple[int, ...], list[IndexMap]] = {}
    for channel in copies.channels(at, shape):
        indices = np.unravel_index(np.array(channel.rows), shape)
        offsets = sum((indices[axis] * strides[axis] for axis in kept), np.zeros(len(channel.rows), int)).tolist()
        if len(set(offsets)) not in (1, len(offsets)):
            return None
        rows.setdefault(tuple(dict.fromkeys(offsets)), []).append(channel)
    is_along = all(len(row) == 1 for row in rows)
    total = prod(digit.size for digits in located for digit in digits if digit.axis not in strides)
    independent = prod(digit.size for digits in located for digit in digits) // total
    wanted = total if is_along else max(-(-parallel_rows // independent), -(-total // _MOST_SERIAL))
    batch, serial, count = list[list[Factor]](), set[tuple[int, int, int]](), 1
    for place, digits in reversed(list(enumerate(located))):
        batch.insert(0, factors := list[Factor]())
        for axis, length, step in reversed(digits):
            if axis in strides:
                factors.insert(0, Factor(length, step * strides[axis]))
                continue
            apart = next((n for n in range(-(-wanted // count), length) if length % n == 0), length)
            serial |= {(place, prod(x.size for x in factors) * apart, length // apart)} if apart < length else set()
            factors[:0], count = [Factor(length // apart, 0), Factor(apart, count * size)], count * apart
    if not is_along and (reduction.has_index or (total > 1 and not serial)):
        return None
    stores = {IndexMap(views.from_factors(batch).axes, row): channels for row, channels in rows.items()}
    return Partials(reduction, count, stores, frozenset(serial))


def _are_wide(nodes: Sequence[Node]) -> bool:
    return all(node.type.real_element in SCALARS["add"].elements for node in nodes)


def _is_inner_product(dot: Node) -> bool:
    (left, right), axes = dot.operands, dot.dot_axes
    pairs = [*axes.batch, *axes.contracted]
    is_aligned = (
        all(a == b for a, b in pairs) and len(pairs) == len(left.shape) and list(axes.batch) == sorted(axes.batch)
    )
    is_plain = left.type == right.type and left.type.element == dot.type.element and left.type.is_inexact
    return is_aligned and is_plain and _are_wide([dot]) and {key for key, _ in dot.attributes} <= {"precision_config"}


def _picks_first(body: Graph, function: str) -> bool:
    """Whether it keeps the extreme or NaN, with its index, and of equal values the least index.

    It may only compare and select, so a case for each order of operands proves that. Of two NaNs, either will do.
    """
    sign = 1 if function == "maximum" else -1
    for left, right, (i, j) in product((0.0, 1.0, nan), (0.0, 1.0, nan), [(2, 3), (3, 2)]):
        found, pairs = _evaluated(body, [left, i, right, j]), [(left, i), (right, j)]
        best = max(pairs, key=lambda pair: (2 if pair[0] != pair[0] else sign * pair[0], -pair[1]))
        if repr(found) not in map(repr, pairs if left != left and right != right else [best]):
            return False
    return True


def _evaluated(body: Graph, arguments: list[float]) -> tuple[Any, ...] | None:
    values: dict[Node, Any] = dict(zip(body.parameters, arguments, strict=False))
    for node in body.nodes:
        name, attributes = node.name.removeprefix("stablehlo."), dict(node.attributes)
        if name == "compare" and "TOTALORDER" not in str(attributes):
            function = COMPARISONS[stablehlo.ComparisonDirectionAttr(attributes["comparison_direction"]).value].meaning
        elif name in _LOGIC and node.operands[0].type.element == "i1":
            function = _LOGIC[name]
        else:
            return None
        values[node] = function(*(values[operand] for operand in node.operands))
    return tuple(values[result] for result in body.results)
