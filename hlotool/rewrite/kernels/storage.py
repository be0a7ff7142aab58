"""Chooses the axis order of each array that only kernels touch, whether or not an exchange lies between them.

A kernel takes any axis, so no order needs a copy. It is fastest when it stores in the order in which it loads.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod

from hlotool.ir import Graph, Kind, Node
from hlotool.kernels.costs import kernel_cost
from hlotool.layout import Shape
from hlotool.rewrite.kernels.drafts import Array, Draft
from hlotool.target import Target

Drafts = dict[Node, Draft]
_Order = tuple[Shape, tuple[int, ...]]  # a reshape of the array, and the transposition that is stored


def reorder(graph: Graph, drafts: Drafts, target: Target) -> None:
    users = graph.users()
    carriers = {node: _carrier(node, users) for node in drafts}
    free = {node for node, carrier in carriers.items() if all(user in drafts for user in users[carrier])}

    def readers(node: Node) -> list[Node]:
        return [user for user in dict.fromkeys(users[carriers[node]]) if user]

    def options(node: Node, given: Drafts) -> Iterator[Drafts]:
        peers = carriers[node].groups.peers if carriers[node] is not node else 1
        orders = _orders(given[node], peers)
        yield from filter(None, (_stored_in(order, node, carriers[node], readers(node), given) for order in orders))
        yield given

    def cost(node: Node, option: Drafts) -> float:
        """A reader whose own order is still open will follow this one. On a CPU, it then costs much the same."""
        given = drafts | option
        judged = [given[node], *(given[reader] for reader in readers(node) if reader not in free)]
        if target.shared_bytes:
            judged += [next(options(reader, given))[reader] for reader in readers(node) if reader in free]
        return sum(kernel.points * kernel_cost(kernel, target) for kernel in map(Draft.kernel, judged))

    for node in (node for node in graph.nodes if node in free):
        first, *others = options(node, drafts)
        best = min(others, key=partial(cost, node), default=first)
        drafts.update(best if cost(node, best) < target.costs.reordering * cost(node, first) else first)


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
