"""How the axes of an op's operands and result correspond, and which storage orders that allows."""

from dataclasses import dataclass
from functools import lru_cache

from hlotool.layout.digits import Digit, Order
from hlotool.layout.view import Shape

RESULT = -1
"""The port of the result. Operands are ports 0, 1, ..."""

LabelOrder = tuple[Digit, ...]
"""One order for all ports of an op. Its digits name labels where an `Order` names axes."""

_ALL = 0  # the size of a whole label's digit, whose true size may differ between ports


@dataclass(frozen=True)
class Relation:
    """Labels for the axes of each port, as in einsum. Axes with one label are the same axis."""

    ports: tuple[tuple[int, ...], ...]
    acted: tuple[int, ...] = ()  # the op mixes, moves or consumes elements along these: they stay whole
    first: tuple[int, ...] = ()  # must be stored most major
    last: tuple[int, ...] = ()  # must be stored most minor, in this sequence
    result_groups: tuple[tuple[int, ...], ...] = ()  # the result stores one group after the other

    def passes(self, port: int, digit: Digit) -> bool:
        return self.ports[port][digit.axis] not in self.acted

    def carry(self, digit: Digit, source: int, destination: int) -> Digit | None:
        """The same digit at another port, or None where that port lacks the axis."""
        label = self.ports[source][digit.axis]
        labels = self.ports[destination]
        return digit.on(labels.index(label)) if label in labels else None


@lru_cache(1024)
def written_order(relation: Relation, shapes: tuple[Shape, ...]) -> LabelOrder:
    """The order closest to the op as it is written."""
    widest_first = sorted(zip(relation.ports, shapes, strict=True), key=lambda port: -len(port[0]))
    order: list[Digit] = []
    for labels, shape in widest_first:
        sizes = {label: _ALL if label in relation.acted else size for label, size in zip(labels, shape, strict=True)}
        _interleave(order, tuple(Digit(label, 1, size) for label, size in sizes.items() if size != 1))
    return _legalized(relation, order)


def adopt(relation: Relation, written: LabelOrder, port: int, order: Order) -> LabelOrder:
    """The legal order closest to storing `port` in `order`."""
    adopted: list[Digit] = []
    for digit in order:
        label = relation.ports[port][digit.axis]
        if label in relation.acted:
            adopted = [*(other for other in adopted if other.axis != label), Digit(label, 1, _ALL)]
        else:
            adopted.append(digit.on(label))
    _interleave(adopted, written)
    return _legalized(relation, adopted)


def at_port(relation: Relation, order: LabelOrder, port: int) -> LabelOrder:
    """The part of `order` that a port stores."""
    if port == RESULT and relation.result_groups:
        return tuple(digit for group in relation.result_groups for digit in order if digit.axis in group)
    return tuple(digit for digit in order if digit.axis in relation.ports[port])


@lru_cache(4096)
def port_order(relation: Relation, order: LabelOrder, port: int, shape: Shape) -> Order:
    digits = (digit.on(relation.ports[port].index(digit.axis)) for digit in at_port(relation, order, port))
    return tuple(Digit(axis, stride, shape[axis] if size == _ALL else size) for axis, stride, size in digits)


def _interleave(order: list[Digit], model: LabelOrder) -> None:
    """Adds the labels of `model` that `order` lacks, each ahead of the label that follows it there."""
    position = len(order)
    for digit in reversed(model):
        labels = [other.axis for other in order]
        if digit.axis in labels:
            position = labels.index(digit.axis)
        else:
            order.insert(position, digit)


def _legalized(relation: Relation, order: list[Digit]) -> LabelOrder:
    free = (digit for digit in order if digit.axis not in relation.first + relation.last)
    first, last = ([Digit(label, 1, _ALL) for label in labels] for labels in (relation.first, relation.last))
    return (*first, *free, *last)
