"""Cuts a block into segments. Each starts at an FFT, and runs on for as long as one kernel can compute it."""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from heapq import heappop, heappush
from math import prod

from hlotool.ir import Graph, Kind, Node, Spans
from hlotool.layout import index_map
from hlotool.layout.index_map import AxisMap, IndexMap
from hlotool.rewrite.common import is_wide
from hlotool.rewrite.kernels import arithmetic, copies

_MOST_OPS = 64
_MOST_TRANSFORMS = 3
_MOST_REPEATS = 4  # each part of a concatenation evaluates the ops before it again


@dataclass(frozen=True)
class Segment:
    """Only its last op is read from outside."""

    maps: dict[Node, IndexMap]  # its ops in program order, each with the map that covers it

    @property
    def ffts(self) -> list[Node]:
        return [node for node in self.maps if node.kind is Kind.FFT]

    @property
    def last(self) -> Node:
        return next(reversed(self.maps))


def segments(graph: Graph, ffts: Set[Node]) -> Iterator[Segment]:
    """One of them holds each of these FFTs, which transform one axis."""
    grower = _Grower(graph, ffts)
    for node in graph.nodes:
        if node in ffts and node not in grower.taken:
            segment = grower.grown(node)
            grower.taken.update(segment.maps)
            yield segment


class _Grower:
    def __init__(self, graph: Graph, ffts: Set[Node]) -> None:
        self._graph, self._ffts, self._spans = graph, ffts, Spans(graph)
        self._users: defaultdict[Node, list[Node | None]] = graph.users()
        self._position = {node: position for position, node in enumerate(graph.nodes)}
        self.taken: set[Node] = set()

    def grown(self, first: Node) -> Segment:
        maps, latest = {first: IndexMap.dense(first.shape)}, {first: first}
        ancestors, cuts, best = {first: {first}}, maps[first].cuts, first
        for node in self._consumers(first, maps):
            inside = [(port, operand) for port, operand in enumerate(node.operands) if operand in maps]
            members = {node}.union(*(ancestors[operand] for _, operand in inside))
            ways = {(self._through(node, maps[x], port, first), latest[x]) for port, x in inside}
            (at, before), *others = ways
            if others or at is None or not _fits(members) or (finer := index_map.joined([cuts, at.cuts])) is None:
                continue
            maps[node], ancestors[node], cuts = at, members, finer
            latest[node] = node if node.kind is Kind.FFT else before
            if is_wide(node) and all(members.issuperset(self._users[member]) for member in members - {node}):
                best = node
        return Segment({node: at for node, at in maps.items() if node in ancestors[best]})

    def _consumers(self, first: Node, accepted: dict[Node, IndexMap]) -> Iterator[Node]:
        """Of the ops that are accepted meanwhile, in program order."""
        queue, seen = [self._position[first]], {first}
        while queue and len(accepted) < _MOST_OPS:
            if (node := self._graph.nodes[heappop(queue)]) is not first:
                yield node
            for user in self._users[node] if node in accepted else ():
                if user and user not in seen and user not in self.taken and self._spans.together(first, user):
                    seen.add(user)
                    heappush(queue, self._position[user])

    def _through(self, node: Node, at: IndexMap, port: int, first: Node) -> IndexMap | None:
        if node.kind is Kind.POINTWISE:
            return at if arithmetic.can_spell(node) else None
        if node.kind is not Kind.FFT:
            return copies.into_result(node, at, port)
        shape = node.operands[0].shape
        is_alike = node in self._ffts and node.type.real_element == first.type.real_element
        if not is_alike or at.rows != tuple(range(shape[-1])):
            return None
        starts = IndexMap(at.batch, (0,)).through(shape, node.shape, [AxisMap(axis) for axis in range(len(shape))])
        return starts and IndexMap(starts.batch, tuple(range(node.shape[-1])))


def _fits(members: Set[Node]) -> bool:
    repeats = prod(len(node.operands) for node in members if node.kind is Kind.CONCATENATE)
    return repeats <= _MOST_REPEATS and sum(node.kind is Kind.FFT for node in members) <= _MOST_TRANSFORMS
