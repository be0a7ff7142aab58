"""Cuts a block into segments. Each starts at an FFT, and runs on for as long as one kernel can compute it."""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from heapq import heappop, heappush
from math import prod

import numpy as np

from hlotool.ir import Graph, Kind, Node, Spans
from hlotool.kernels.description import LONGEST
from hlotool.layout import index_map, view as views
from hlotool.layout.index_map import AxisMap, IndexMap
from hlotool.layout.view import Factor
from hlotool.rewrite.common import is_wide, of_kind, seen_through
from hlotool.rewrite.kernels import arithmetic, copies

_MOST_OPS = 64
_SHORTEST_RUN = 128  # bytes: the widest vector of complex numbers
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


def packs(graph: Graph) -> Iterator[Segment]:
    """The copies of a tile into an exchange's payload, which XLA would make element by element, once for each peer.

    Each has one row, whose indices are the tile's contiguous runs in the order in which they are stored.
    """
    for exchange in of_kind(graph, Kind.EXCHANGE):
        (payload,) = exchange.operands
        tile, view = seen_through(payload)
        if tile.kind is not Kind.READ_WINDOW or view.is_dense or not is_wide(tile):
            continue
        shape, permutation = views.as_transpose(view)
        run, count = shape[-1], prod(shape[:-1])
        if permutation[-1] == len(shape) - 1 and run * tile.type.element_bytes >= _SHORTEST_RUN and count <= LONGEST:
            runs = np.arange(count).reshape([shape[axis] for axis in permutation[:-1]])
            rows = run * runs.transpose(views.inverse_permutation(permutation[:-1])).ravel()
            yield Segment({payload: IndexMap(((Factor(run, 1),),), tuple(rows.tolist()))})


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
