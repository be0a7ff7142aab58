"""Chooses the axis order of each array that only kernels touch, whether or not an exchange lies between them.

A kernel takes any axis, so no order needs a copy. It is fastest when it stores in the order in which it loads.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from math import prod

from hlotool.ir import Graph, Kind, Node
from hlotool.kernels import lanes
from hlotool.layout import Shape
from hlotool.rewrite.kernels.drafts import Array, Draft

Drafts = dict[Node, Draft]
_Order = tuple[Shape, tuple[int, ...]]  # a reshape of the array, and the transposition that is stored
_PREFERENCE = 0.9  # of the cost of the load's order, which may allow working in place, that another must beat


def reorder(graph: Graph, drafts: Drafts) -> None:
    users = graph.users()
    carriers = {node: _carrier(node, users) for node in drafts}
    free = {node for node, carrier in carriers.items() if all(user in drafts for user in users[carrier])}
    for node in (node for node in graph.nodes if node in free):
        readers = [user for user in dict.fromkeys(users[carriers[node]]) if user]
        peers = carriers[node].groups.peers if carriers[node] is not node else 1
        options = [_stored_in(order, node, carriers[node], readers, drafts) for order in _orders(drafts[node], peers)]

        # A reader whose own order is still open will follow this one.
        judged = [node, *(reader for reader in readers if reader not in free)]
        first, *others = [*filter(None, options), drafts]
        best = min(others, key=lambda option: _cost(option, judged), default=first)
        drafts.update(best if _cost(best, judged) < _PREFERENCE * _cost(first, judged) else first)


def _cost(drafts: Drafts, nodes: list[Node]) -> float:
    return sum(kernel.points * lanes.least_cost(kernel) for kernel in (drafts[node].kernel() for node in nodes))


def _carrier(node: Node, users: Mapping[Node, list[Node | None]]) -> Node:
    """The value that readers see."""
    user = users[node][0] if len(users[node]) == 1 else None
    return user if user and user.kind is Kind.EXCHANGE else node


def _orders(draft: Draft, peers: int) -> Iterator[_Order]:
    """First that of the largest load, and then that one with each other digit last. The peers' digit stays first."""
    source, size = max(draft.loads, key=lambda load: load.type.bytes, default=draft.store), draft.store.type.size
    pairs = list(zip(*(array.at.factors(draft.cuts or ()) for array in (draft.store, source)), strict=True))
    ends = {abs(stride) * step for (length, stride), _ in pairs for step in (1, length)}
    bounds = sorted({1, size // peers, size, *ends}, reverse=True)
    if any(high % low for high, low in pairwise(bounds)):
        return
    read = sorted({row for row in source.at.rows if row is not None})

    def load_stride(low: int) -> int:
        for stored, loaded in pairs:
            if abs(stored.stride) <= low < abs(stored.stride) * stored.size:
                return (abs(loaded.stride) or size) * (low // abs(stored.stride))
        return min((second - first for first, second in pairwise(read)), default=size)

    shape = tuple(high // low for high, low in pairwise(bounds))
    first = [axis for axis in range(len(shape)) if prod(shape[: axis + 1]) <= peers]
    rest = sorted(range(len(first), len(shape)), key=lambda axis: -load_stride(bounds[axis + 1]))
    for last in reversed(rest):
        yield shape, (*first, *(axis for axis in rest if axis != last), last)


def _stored_in(order: _Order, writer: Node, carrier: Node, readers: list[Node], drafts: Drafts) -> Drafts | None:
    """None if some kernel would be left with no loop nest."""

    def moved(array: Array) -> Array | None:
        at = array.at.transposed(*order)
        return replace(array, at=at) if at else None

    if (store := moved(drafts[writer].store)) is None:
        return None
    changed = {writer: replace(drafts[writer], store=store)}
    for reader in readers:
        pairs = zip(reader.operands, drafts[reader].loads, strict=True)
        loads = [found for operand, load in pairs if (found := moved(load) if operand is carrier else load)]
        if len(loads) < len(reader.operands):
            return None
        changed[reader] = replace(drafts[reader], loads=tuple(loads))
    return changed if all(draft.cuts is not None for draft in changed.values()) else None
