"""Chooses the axis order of each array that only kernels touch, whether or not an exchange lies between them.

A kernel takes any axis, so no order needs a copy. It is fastest when it stores in the order in which it loads.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod

from hlotool.ir import Graph, Kind, Node
from hlotool.kernels.backends import backend_of, likely_cost
from hlotool.layout import Shape
from hlotool.rewrite.kernels.drafts import Draft, Reach
from hlotool.target import Target

Drafts = dict[Node, Draft]
"""By the op that stands for each. Its results are RESULT nodes."""
_Order = tuple[Shape, tuple[int, ...]]  # a reshape of the array, and the transposition that is stored


def reorder(graph: Graph, drafts: Drafts, target: Target) -> None:
    users, backend = graph.users(), backend_of(target)
    results = (node for node in graph.nodes if node.kind is Kind.RESULT and node.operands[0] in drafts)
    carriers = {node: _carrier(node, users) for node in results}
    free = [node for node, carrier in carriers.items() if all(user in drafts for user in users[carrier])]
    open_results: dict[Node | None, list[Node]] = {}
    for node in free:
        open_results.setdefault(node.operands[0], []).append(node)

    def readers(node: Node) -> list[Node]:
        return [user for user in dict.fromkeys(users[carriers[node]]) if user]

    def options(node: Node, given: Drafts) -> Iterator[Drafts]:
        peers, writer = carriers[node].groups.peers if carriers[node] is not node else 1, node.operands[0]
        arrays = {reader: reader.operands.index(carriers[node]) for reader in readers(node)}
        arrays[writer] = given[writer].operands + node.index
        orders = _orders(given[writer], arrays[writer], peers)
        yield from filter(None, (_stored_in(order, arrays, given) for order in orders))
        yield {}

    def cost(node: Node, option: Drafts) -> float:
        """A reader whose own order is still open will follow this one. On a CPU, it then costs much the same."""
        given = {each: drafts[each] for each in _neighbours(node)} | option
        judged = [given[node.operands[0]], *(given[reader] for reader in readers(node) if reader not in open_results)]
        for reader in readers(node) if target.weighs_later_orders else ():
            for result in open_results.get(reader, ()):
                given |= next(options(result, given))
            judged += [given[reader]] * (reader in open_results)
        return sum(draft.kernel.points * likely_cost(backend, draft.kernel) for draft in judged)

    def _neighbours(node: Node) -> list[Node]:
        later = (x for reader in readers(node) for result in open_results.get(reader, ()) for x in readers(result))
        return [node.operands[0], *readers(node), *later]

    for node in free:
        first, *others = options(node, drafts)
        best = min(others, key=partial(cost, node), default=first)
        drafts.update(best if others and cost(node, best) < target.costs.reordering * cost(node, first) else first)
    # A reader of several arrays can follow only one of them. Its orders are known now, so the others may give way.
    guessed = [x for x in free if any(reader in open_results and len(reader.operands) > 1 for reader in readers(x))]
    open_results.clear()
    for node in guessed:
        best = min(options(node, drafts), key=partial(cost, node))
        drafts.update(best if cost(node, best) < target.costs.reordering * cost(node, {}) else {})


def _carrier(node: Node, users: Mapping[Node, list[Node | None]]) -> Node:
    """The value that readers see."""
    user = users[node][0] if len(users[node]) == 1 else None
    return user if user and user.kind is Kind.EXCHANGE else node


def _orders(draft: Draft, result: int, peers: int) -> Iterator[_Order]:
    """First that of the largest load, and then that one with each other digit last. The peers' digit stays first."""
    (store, *channels), size = draft.reaches_of(result), draft.types[result].size
    loads = [reach for reach in draft.reaches if reach.array is not None and reach.array < draft.operands]
    source = max(loads, key=lambda load: _touched(load) * draft.types[load.array or 0].element_bytes, default=store)
    pairs = list(zip(*(reach.at.factors(draft.cuts or ()) for reach in (store, source)), strict=True))
    ends = {abs(stride) * step for (length, stride), _ in pairs if stride for step in (1, length)}
    row = range(1, size)
    if channels and len(store.at.rows) > 1:
        row = range(step := _spacing(store), step * len(store.at.rows))
        ends |= {row.start, row.stop}
    bounds = sorted({1, size // peers, size, *ends}, reverse=True)
    if any(high % low for high, low in pairwise(bounds)):
        return

    def load_stride(low: int) -> int:
        for stored, loaded in pairs:
            if abs(stored.stride) <= low < abs(stored.stride) * stored.size:
                return (abs(loaded.stride) or size) * (low // abs(stored.stride))
        return (_spacing(source) or size) if low in row else size * size

    shape = tuple(high // low for high, low in pairwise(bounds))
    first = [axis for axis in range(len(shape)) if prod(shape[: axis + 1]) <= peers]
    rest = sorted(range(len(first), len(shape)), key=lambda axis: -load_stride(bounds[axis + 1]))
    for last in reversed(rest):
        yield shape, (*first, *(axis for axis in rest if axis != last), last)


def _touched(reach: Reach) -> int:
    return prod(size for axis in reach.at.batch for size, stride in axis if stride or reach.shifts) * len(
        {*reach.at.rows}
    )


def _spacing(reach: Reach) -> int:
    offsets = sorted({row for row in reach.at.rows if row is not None})
    return min((second - first for first, second in pairwise(offsets)), default=0)


def _stored_in(order: _Order, arrays: Mapping[Node, int], drafts: Drafts) -> Drafts | None:
    """`arrays` has its number in each kernel that touches it. None if one would be left with no loop nest."""
    changed = {}
    for node, array in arrays.items():
        reaches = []
        for reach in drafts[node].reaches:
            at = reach.at if reach.array != array else None if reach.shifts else reach.at.transposed(*order)
            if at is None:
                return None
            reaches.append(replace(reach, at=at))
        changed[node] = replace(drafts[node], reaches=tuple(reaches))
    return changed if all(draft.cuts is not None for draft in changed.values()) else None
