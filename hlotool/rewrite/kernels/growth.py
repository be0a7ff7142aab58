"""Grows a segment from one FFT: over its consumers, and back from those to other FFTs of the same rows."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from heapq import heappop, heappush

from hlotool.ir import Kind, Node, walks
from hlotool.layout import index_map
from hlotool.layout.index_map import IndexMap
from hlotool.rewrite.kernels import arithmetic, copies
from hlotool.rewrite.kernels.ordering import Ordering
from hlotool.rewrite.kernels.producers import Producers
from hlotool.rewrite.kernels.reductions import Partials, Reduction, partials_of

_MOST_TRANSFORMS = 12
_MOST_PULLED = 100
_FARTHEST = 1000  # ops from the first FFT, which bounds the search for cycles

Maps = dict[Node, IndexMap]


@dataclass(frozen=True)
class Site:
    """A block in which kernels are being formed."""

    ffts: Set[Node]  # that get one. Each transforms one axis
    producers: Producers
    ordering: Ordering
    parallel_rows: int


@dataclass(frozen=True)
class Segment:
    maps: Maps  # its ops in program order, each with the map that covers it, or a reduction's operands
    outputs: tuple[Node, ...]  # the ops that it stores
    reductions: Mapping[Node, Partials]
    repeated: frozenset[Node] = frozenset()  # members that readers outside compute again, from an output

    @property
    def ffts(self) -> list[Node]:
        return [node for node in self.maps if node.kind is Kind.FFT]

    @property
    def is_simple(self) -> bool:
        """Whether every back end can schedule it: one transform, one store, and each op evaluated once."""
        is_once = all(node.is_view or node.kind in (Kind.FFT, Kind.POINTWISE) for node in self.maps)
        return is_once and len(self.outputs) == 1 == _transforms(self.maps)


def _transforms(maps: Maps) -> int:
    return sum(len(at.rows) // node.shape[-1] for node, at in maps.items() if node.kind is Kind.FFT)


class Growth:
    """Every map has the same batch. So a row of the kernel needs, of each member, only what the same row computes."""

    def __init__(self, site: Site, seed: Node, at: IndexMap, most_ops: int) -> None:
        self._site, self._seed, self._most_ops = site, seed, most_ops
        self._users, self._position = site.producers.users, site.ordering.position
        self.maps: Maps = {seed: at}
        self.reductions: dict[Node, Partials] = {}
        self.obstacles: set[Node] = set()  # copies that its batch cannot follow
        self._cuts, self._reached = at.cuts, set[Node]()
        self._grow()
        self._pulled(self._edges(seed, at), lambda node: False, through_any=True)

    @property
    def passed(self) -> set[Node]:
        return (self._reached | self.maps.keys()) - self.obstacles

    def keep(self, members: Set[Node]) -> None:
        self.maps = {node: at for node, at in self.maps.items() if node in members}

    def save_producers(self) -> None:
        """Takes in the producers that XLA would store for other readers too. The kernel then stores them."""
        edges = [edge for node, at in self.maps.items() for edge in self._edges(node, at)]
        reached = self._pulled(edges, lambda node: True, through_any=True)
        in_order, inside = sorted(reached, key=self._position.__getitem__), reached.keys() | self.maps.keys()
        for node in reversed(in_order):
            is_shared = node.kind is Kind.POINTWISE and not inside.issuperset(self._users[node])
            if is_shared and not self._site.producers.is_recomputed(node):
                self._add({x: reached[x] for x in walks.dependents(in_order, [node]) if x not in self.maps})

    def segment(self) -> Segment:
        maps = {node: self.maps[node] for node in sorted(self.maps, key=self._position.__getitem__)}
        outputs = tuple(node for node in maps if not all(user in maps for user in self._users[node]))
        return Segment(maps, outputs, {node: found for node, found in self.reductions.items() if node in maps})

    def _grow(self) -> None:
        queue: list[tuple[int, Node]] = []
        fresh = [self._seed]
        while fresh or queue:
            for user in {user for node in fresh if node not in self.reductions for user in self._users[node] if user}:
                if (entry := (self._position[user], user)) not in queue:
                    heappush(queue, entry)
            fresh = self._joined(heappop(queue)[1]) if queue else []

    def _is_free(self, node: Node) -> bool:
        is_near = abs(self._position[node] - self._position[self._seed]) <= _FARTHEST and self._position[node] >= 0
        is_taken = node in self.maps or self._site.ordering.is_grouped(node)
        return is_near and not is_taken and self._site.producers.spans.together(self._seed, node)

    def _is_fusible(self, node: Node) -> bool:
        if node.kind is Kind.FFT:
            return node in self._site.ffts and node.type.real_element == self._seed.type.real_element
        return self._site.producers.is_fusible(node) and arithmetic.can_hold(node)

    def _joined(self, node: Node) -> list[Node]:
        """Tries to add a consumer. Gives all that came with it."""
        if not self._is_free(node) or not self.reductions.keys().isdisjoint(node.operands):
            return []
        port, operand = next((port, x) for port, x in enumerate(node.operands) if x in self.maps)
        if reduction := Reduction.of(node):
            return self._reduced(reduction, self.maps[operand]) if port < len(reduction.arrays) else []
        if not (self._is_fusible(node) or self._is_last_rounding(node)):
            return []
        at = copies.into_result(node, self.maps[operand], port)
        if at is None or not self._agrees({node: at}):
            self.obstacles.add(node)
            return []
        return self._with_siblings(node, at)

    def _is_last_rounding(self, node: Node) -> bool:
        """XLA skips a rounding to 16 bits if arithmetic follows, so only one that is stored is taken in."""
        if not arithmetic.is_rounding(node):
            return False
        copied = walks.reachable(node, lambda x: (user for user in self._users[x] if user and _only_moves(user)))
        return all(user is None or user in copied for x in copied for user in self._users[x])

    def _reduced(self, reduction: Reduction, at: IndexMap) -> list[Node]:
        partials, node = partials_of(reduction, at, self._site.parallel_rows), reduction.node
        if partials is None or len({x.serial for x in (partials, *self.reductions.values()) if x.serial}) > 1:
            return []
        if (cuts := index_map.joined([self._cuts, *(store.cuts for store in partials.stores)])) is None:
            return []
        self.reductions[node], self._cuts = partials, cuts
        if not (added := self._with_siblings(node, at)):
            del self.reductions[node]
        return added

    def _with_siblings(self, node: Node, at: IndexMap) -> list[Node]:
        siblings = self._pulled(self._edges(node, at), lambda node: node.kind is Kind.FFT, through_any=False)
        return (self._add({**siblings, node: at}) if siblings else []) or self._add({node: at})

    def _edges(self, node: Node, at: IndexMap) -> copies.Sources:
        if node in self.reductions:
            return [(array, at) for array in self.reductions[node].reduction.arrays]
        return copies.into_operands(node, at) or []

    def _pulled(self, edges: copies.Sources, is_wanted: Callable[[Node], bool], through_any: bool) -> Maps:
        """The producers that the batch covers, on the ways back to wanted ones. Only siblings may be FFTs."""
        found: dict[Node, IndexMap | None] = {}

        def is_pulled(node: Node, wanted: IndexMap) -> bool:
            if node not in found and len(found) < _MOST_PULLED and self._may_pull(node, through_any):
                found[node] = None
                if at := copies.covering(wanted, node):
                    sources = copies.into_operands(node, at)
                    (self.obstacles if sources is None else self._reached).add(node)
                    leads_on = [is_pulled(*source) for source in sources or ()]
                    found[node] = at if sources is not None and (any(leads_on) or is_wanted(node)) else None
            return found.get(node) is not None

        for edge in edges:
            is_pulled(*edge)
        return {node: at for node, at in found.items() if at}

    def _may_pull(self, node: Node, through_any: bool) -> bool:
        is_wrong_kind = node.kind is Kind.BROADCAST or (through_any and node.kind is Kind.FFT)
        is_generated = node in self._site.producers.generated and not through_any
        return self._is_free(node) and self._is_fusible(node) and not (is_wrong_kind or is_generated)

    def _add(self, added: Maps) -> list[Node]:
        maps = self.maps | added
        if len(maps) > self._most_ops or _transforms(maps) > _MOST_TRANSFORMS or not self._agrees(added):
            return []
        cuts = index_map.joined([self._cuts, *(at.cuts for at in added.values())])
        if cuts is None or not self._site.ordering.can_group(maps):
            return []
        self.maps, self._cuts = maps, cuts
        return list(added)

    def _agrees(self, added: Maps) -> bool:
        maps = self.maps | added
        return all(self._reads_own_row(node, maps) for node in self._touching(added, maps))

    def _touching(self, added: Maps, maps: Maps) -> Iterator[Node]:
        yield from added
        yield from {user for node in added for user in self._users[node] if user in self.maps}

    def _reads_own_row(self, node: Node, maps: Maps) -> bool:
        if node not in self.reductions and node.kind is not Kind.POINTWISE:
            if (sources := copies.into_operands(node, maps[node])) is None:
                return False
        else:
            sources = self._edges(node, maps[node])
        return all(maps[x].includes(at) for x, at in sources if x in maps)


def _only_moves(node: Node) -> bool:
    return node.is_view or node.kind is Kind.WRITE_WINDOW
