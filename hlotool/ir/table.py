"""The one table of what each op does to axes. An op without an entry is a wall.

Reshapes and transposes are not in it: the view algebra covers them. A `while` passes each carry's axes
from its operand, through its body, to its result.

An entry under a `Kind` is for an op that passes match on, and that has its own reader and writer. An entry under
an op's name is all there is to that op: it is pure, and `declared.py` reads and writes it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jaxlib.mlir import ir

from hlotool.ir import bodies
from hlotool.ir.graph import DotAxes, Kind, Node
from hlotool.layout import digits
from hlotool.layout.digits import Digit
from hlotool.layout.relation import RESULT, LabelOrder, Relation, at_port

Stored = list[LabelOrder]
"""For each port, the digits that its axes hold once an order is chosen."""


def _labels(node: Node) -> tuple[int, ...]:
    return tuple(range(len(node.shape)))


def _along_axes(node: Node) -> Relation:
    """Operands have the result's axes or are scalars, and the op acts along `node.axes` alone."""
    return Relation((*(_labels(operand) for operand in node.operands), _labels(node)), node.axes)


def _along_last_axes(node: Node) -> Relation:
    return replace(_along_axes(node), last=node.axes)


def _exchange(node: Node) -> Relation:
    return replace(_along_axes(node), first=node.axes)


def _iota(node: Node) -> Relation:
    return Relation(((0,),), acted=(0,))


def _broadcast(node: Node) -> Relation:
    return Relation((node.axes, _labels(node)))


def _reduce(node: Node) -> Relation:
    labels = _labels(node.operands[0])
    return Relation((labels, (), tuple(label for label in labels if label not in node.axes)), node.axes)


def _dot(node: Node) -> Relation:
    axes: DotAxes = node.detail
    lhs = _labels(node.operands[0])
    shared = {right: left for left, right in axes.batch + axes.contracted}
    rhs = tuple(shared.get(axis, len(lhs) + axis) for axis in _labels(node.operands[1]))
    batch = tuple(left for left, _ in axes.batch)
    lhs_free = tuple(label for label in lhs if label not in rhs)
    rhs_free = tuple(label for label in rhs if label not in lhs)
    return Relation(
        (lhs, rhs, batch + lhs_free + rhs_free),
        acted=tuple(left for left, _ in axes.contracted),
        result_groups=(batch, lhs_free, rhs_free),
    )


def _moved_axes(node: Node, relation: Relation, stored: Stored) -> dict[str, Any]:
    labels = [digit.axis for digit in stored[0]]
    return {"axes": tuple(labels.index(axis) for axis in node.axes)}


def _moved_broadcast(node: Node, relation: Relation, stored: Stored) -> dict[str, Any]:
    return {"axes": tuple(stored[RESULT].index(digit) for digit in stored[0])}


def _moved_dot(node: Node, relation: Relation, stored: Stored) -> dict[str, Any]:
    lhs, rhs, _ = stored
    shared = [(digit.axis, (axis, rhs.index(digit))) for axis, digit in enumerate(lhs) if digit in rhs]
    batch = tuple(pair for label, pair in shared if label not in relation.acted)
    contracted = tuple(pair for label, pair in shared if label in relation.acted)
    return {"detail": DotAxes(batch, contracted)}


def _is_stable(sort: ir.OpView, operands: tuple[Node, ...]) -> bool:
    return "is_stable" in sort.attributes and sort.attributes["is_stable"].value


def _has_plain_combiner(reduction: ir.OpView, operands: tuple[Node, ...]) -> bool:
    return bodies.combiner(reduction, operands[1]) is not None


@dataclass(frozen=True)
class Entry:
    relate: Callable[[Node], Relation] = _along_axes
    move: Callable[[Node, Relation, Stored], dict[str, Any]] = _moved_axes  # its fields under a new order
    fuses: bool = True  # XLA can put a neighbouring copy in its kernel
    linear: bool = False  # in its one operand
    sums: bool = False  # its rounding depends on how its operands are stored

    # For an entry under an op's name: the axes of its first operand that it acts along, in one of three ways.
    axis: str | None = None  # the attribute that names one
    per_axis: Mapping[str, Any] = field(default_factory=dict)  # attributes with an item per axis, and the idle item
    last: int = 0  # how many of the last ones
    only_if: Callable[[ir.OpView, tuple[Node, ...]], bool] | None = None  # else the op is a wall


TABLE: dict[Kind | str, Entry] = {
    Kind.POINTWISE: Entry(),
    Kind.BROADCAST: Entry(_broadcast, _moved_broadcast),
    Kind.IOTA: Entry(_iota),
    Kind.REDUCE: Entry(_reduce, sums=True),
    Kind.DOT: Entry(_dot, _moved_dot, fuses=False, sums=True),
    Kind.FFT: Entry(_along_last_axes, fuses=False, linear=True),
    Kind.SLICE: Entry(),
    Kind.PAD: Entry(),
    Kind.CONCATENATE: Entry(),
    Kind.REVERSE: Entry(linear=True),
    Kind.ROLL: Entry(linear=True),
    Kind.READ_WINDOW: Entry(),
    Kind.WRITE_WINDOW: Entry(),
    Kind.EXCHANGE: Entry(_exchange, fuses=False, linear=True),
    "stablehlo.sort": Entry(axis="dimension", only_if=_is_stable, fuses=False),
    "stablehlo.reduce_window": Entry(
        per_axis={
            "window_dimensions": 1,
            "window_strides": 1,
            "base_dilations": 1,
            "window_dilations": 1,
            "padding": (0, 0),
        },
        only_if=_has_plain_combiner,
        sums=True,
    ),
    "stablehlo.triangular_solve": Entry(_along_last_axes, last=2, fuses=False, sums=True),
}


def entry_of(node: Node) -> Entry | None:
    return TABLE.get(_key(node))


def _key(node: Node) -> Kind | str:
    return node.detail.name if node.kind is Kind.DECLARED else node.kind


def relation_of(node: Node) -> Relation:
    return TABLE[_key(node)].relate(node)


def stored_in(node: Node, order: LabelOrder, operands: tuple[Node, ...], result: digits.Order) -> Node:
    """The same op, on operands that are stored as `order` asks."""
    relation = relation_of(node)
    stored = [at_port(relation, order, port) for port in (*range(len(operands)), RESULT)]
    fields = TABLE[_key(node)].move(node, relation, stored)
    return replace(node, operands=operands, type=node.type.reshaped(digits.stored_shape(result)), **fields)


def forward(node: Node, port: int, digit: Digit) -> Digit | None:
    """Where an operand's digit is in the result, if the op leaves it alone."""
    if node.kind is Kind.RESHAPE:
        return digits.through_reshape(digit, node.operands[0].shape, node.shape)
    if node.kind is Kind.TRANSPOSE:
        return digit.on(node.axes.index(digit.axis))
    if entry_of(node) is None:
        return None
    relation = relation_of(node)
    return relation.carry(digit, port, RESULT) if relation.passes(port, digit) else None


def backward(node: Node, digit: Digit) -> tuple[Digit | None, ...] | None:
    """Where a result's digit is in each operand, if the op leaves it alone. An operand may lack it."""
    if node.kind is Kind.RESHAPE:
        before = digits.through_reshape(digit, node.shape, node.operands[0].shape)
        return before and (before,)
    if node.kind is Kind.TRANSPOSE:
        return (digit.on(node.axes[digit.axis]),)
    if entry_of(node) is None:
        return None
    relation = relation_of(node)
    if not relation.passes(RESULT, digit):
        return None
    return tuple(relation.carry(digit, RESULT, port) for port in range(len(node.operands)))


def resized(node: Node, operands: tuple[Node, ...], digit: Digit, size: int) -> Node:
    """The same op, where a digit that it leaves alone has another size."""
    return replace(node, operands=operands, type=node.type.reshaped(digits.resized(node.shape, digit, size)))
