"""Cuts a block into regions, each of which works on one grid and could be one kernel.

An op's *level* counts the times that a path to it leaves a region. No path leaves a level and comes back.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Set
from dataclasses import dataclass, replace
from math import prod

from hlotool.ir import Graph, Kind, Node, effects
from hlotool.kernels.stencils.cpu_schedule import SHORTEST_ROW
from hlotool.kernels.stencils.halos import FARTHEST
from hlotool.layout import Shape
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.stencils.expansions import MOST_COMPONENTS, Expander, summed_axes

_MOST_AXES = 4  # of a grid, with a batch
_THIN = 8  # a part of a grid that is this many times smaller, such as a face, has no grid of its own


@dataclass(frozen=True)
class Region:
    members: tuple[Node, ...]  # in program order
    outputs: tuple[Node, ...]
    level: int


class Regions:
    def __init__(self, graph: Graph, expander: Expander, least_size: int, cuts: Collection[Node]) -> None:
        """Arrays of fewer elements are left to XLA. A region ends at each of the `cuts`."""
        self._cuts = set(cuts)
        self._graph, self._expander, self._users = graph, expander, graph.users()
        large = [node for node in graph.nodes if max(x.type.size for x in (node, *node.operands)) >= least_size]
        self._has_fences = not all(map(effects.lets_pure_ops_pass, graph.nodes))
        self._components = {size for node in large if expander.can_expand(node) for size in self._picked(node)}
        self.inlined: set[Node] = set()  # cheap ops on stored arrays, which each reader repeats
        self._grids: dict[Node, Shape] = {}  # of the members
        self._thin: set[Node] = set()
        for node in graph.nodes:
            self._classify(node, least_size)
        while True:
            self._drop_loose_parts()
            self._levels = self._leveled()
            if not (
                loose := {
                    x
                    for x in self._thin
                    if any(
                        self._levels[user] != self._levels[x] for user in self._users[x] if user and not self.face_of(x)
                    )
                }
            ):
                break
            self._thin -= loose
            self._grids = {node: grid for node, grid in self._grids.items() if node not in loose}

    def grid_axes(self, node: Node) -> list[int]:
        """The others hold components, which are unrolled."""
        axes = [axis for axis, size in enumerate(node.shape) if size > 1 and size not in self._components]
        while axes and node.shape[axes[-1]] < SHORTEST_ROW:
            axes.pop()
        return axes

    def count_components(self, node: Node) -> int:
        """At each point of its grid. A thin op has no grid."""
        return 1 if node in self._thin else node.type.size // prod(node.shape[axis] for axis in self.grid_axes(node))

    def is_thin(self, node: Node) -> bool:
        return node in self._thin

    def face_of(self, node: Node) -> Node | None:
        """The slice of a grid that a thin op is, but for its shape."""
        while node.kind is Kind.RESHAPE and node in self._thin:
            node = node.operands[0]
        is_box = node.kind is Kind.SLICE and all(step == 1 for _, _, step in node.windows.values())
        return (
            node
            if is_box and node in self._thin and not any(node.operands[0] in x for x in (self._thin, self._cuts))
            else None
        )

    def may_read_in_place(self, window: Node) -> bool:
        """Whether a kernel should load a dynamic slice from its whole array."""
        is_stored = window.operands[0] not in self.inlined and window.operands[0] not in self._grids
        return is_stored and _has_plain_starts(window) and not self._has_fences

    def writes_of(self, region: Region) -> dict[Node, Node]:
        """The outputs that only update a slice of a loop's carry, each with that update."""
        found = dict[Node, Node]()
        for node in region.outputs:
            write, *others = self._users[node]
            if (
                write
                and not others
                and node not in self._thin
                and write.kind is Kind.WRITE_WINDOW
                and write.operands[1] is node
            ):
                whole, _, *starts = write.operands
                is_ready = all(x not in self._grids and self._levels[x] <= region.level for x in (whole, *starts))
                is_spent = len(self._users[whole]) == 1 and write not in self._grids and not self._has_fences
                found |= {node: write} if is_ready and is_spent and _has_plain_starts(write) else {}
        return found

    def __iter__(self) -> Iterator[Region]:
        """Each is connected."""
        found: dict[Node, list[Node]] = {}
        for node in self._grids:
            joined = {
                id(group := found[x]): group
                for x in node.operands
                if x in found and self._levels[x] == self._levels[node]
            }
            largest, *others = sorted(joined.values(), key=len, reverse=True) or [[]]
            for member in (node, *(member for other in others for member in other)):
                largest.append(member)
                found[member] = largest
        yield from (self.region({*group}) for group in {id(group): group for group in found.values()}.values())

    def region(self, nodes: Set[Node]) -> Region:
        members = tuple(node for node in self._grids if node in nodes)
        outputs = tuple(node for node in members if not all(user in nodes for user in self._users[node]))
        return Region(members, outputs, self._levels[members[0]])

    def can_merge(self, first: Region, second: Region) -> bool:
        return first.level == second.level and _is_near(*(self._grids[x.members[-1]] for x in (first, second)))

    def in_order(self) -> Graph:
        """With the members of each level after its other ops."""
        order = sorted(self._graph.nodes, key=lambda node: (self._levels[node], node in self._grids))
        return replace(self._graph, nodes=tuple(order))

    def _picked(self, node: Node) -> list[int]:
        """The sizes of the short axes that it sums, stacks or picks from."""
        if node.kind in (Kind.REDUCE, Kind.DOT):
            summed = [node.operands[0].shape[axis] for axis in summed_axes(node)]
            sizes = [*summed, *(n for x in node.operands if x.type.size <= MOST_COMPONENTS**2 for n in x.shape)]
        elif node.kind is Kind.CONCATENATE:
            sizes = [node.shape[node.axes[0]]]
        elif node.kind is Kind.SLICE:
            sizes = [node.operands[0].shape[axis] for axis in node.axes if node.shape[axis] == 1]
        else:
            sizes = [op.array.shape[axis] for axis in op.indexed] if (op := Indexed.of(node)) else []
        return [size for size in sizes if size <= MOST_COMPONENTS]

    def _classify(self, node: Node, least_size: int) -> None:
        inner = [self._grids[operand] for operand in node.operands if operand in self._grids]
        is_free = node.is_view or node.kind in (Kind.BROADCAST, Kind.SLICE, Kind.REVERSE)
        if not (inner or is_free or node.type.size >= least_size) or not self._expander.can_expand(node):
            return
        grid = tuple(node.shape[axis] for axis in self.grid_axes(node))
        is_generated = node.kind is Kind.POINTWISE and all(
            x in self.inlined and x.kind is Kind.BROADCAST for x in node.operands
        )
        if not inner and (is_free or is_generated):
            self.inlined.add(node)
        elif inner and prod(grid) * _THIN <= prod(largest := max(inner, key=prod)):
            self._grids[node] = largest
            self._thin.add(node)
        elif 0 < len(grid) <= _MOST_AXES:
            self._grids[node] = grid

    def _drop_loose_parts(self) -> None:
        """A thin op is a member only if it leads back to a grid, or is a face that the kernel can store."""
        for node in reversed(self._graph.nodes):
            if node in self._thin and not (
                self.face_of(node) or all(user in self._grids for user in self._users[node])
            ):
                self._thin.remove(node)
                del self._grids[node]

    def _leveled(self) -> dict[Node, int]:
        levels, grids = defaultdict[Node, int](int), self._grids
        floor = ordered = highest = 0
        is_private: dict[Node, bool] = {}  # whether only members read it, and all the members before it
        for node in self._graph.nodes:
            leaves = (
                (x, x in grids and not (node in grids and _is_near(grids[x], grids[node]) and x not in self._cuts))
                for x in node.operands
            )
            level = max([floor, *(levels[x] + step for x, step in leaves)])
            if not effects.lets_pure_ops_pass(node):
                level = floor = highest + 1
            if not effects.is_pure(node):
                level = ordered = max(level, ordered)
            levels[node], highest = level, max(highest, level)
            if node in grids:
                is_inner = all(user in grids and _is_near(grids[node], grids[user]) for user in self._users[node])
                is_private[node] = (
                    is_inner and node not in self._cuts and all(is_private.get(x, True) for x in node.operands)
                )
        if not self._has_fences:  # what only a later region needs is computed there
            for node in reversed(self._graph.nodes):
                if is_private.get(node):
                    levels[node] = min(levels[user] for user in self._users[node] if user)
        return levels


def _has_plain_starts(window: Node) -> bool:
    return all(start.type.element in ("i32", "i64") for start in window.operands[-len(window.axes) :])


def _is_near(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(abs(a - b) <= FARTHEST for a, b in zip(first, second, strict=True))
