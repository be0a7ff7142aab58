"""Chooses a storage order for every op of a program, so that the copies between them move the fewest bytes."""

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from math import log2, prod
from typing import NamedTuple

import numpy as np

from hlotool.layout import digits, pbqp, relation as relations, view as views
from hlotool.layout.digits import Order
from hlotool.layout.relation import RESULT, LabelOrder, Relation
from hlotool.layout.view import Shape, Step, View

MOST_CANDIDATES = 16
_CACHED = 4096

# Costs are per byte, with a plain copy at 1.
FUSED_COPY = 0.3  # a copy that XLA fuses into a neighbouring kernel
NEW_MINOR_AXIS = 0.3  # extra, when single elements move and not whole rows
NEW_MINOR_AXIS_IN_PACK = 0.05  # the CPU packs once per peer but unpacks once, so transposing suits the unpack
DISTANT_MINOR_AXIS = 0.25  # extra, at most, when the two minor axes lie far apart
SECOND_BUFFER = 1.5  # allocating and clearing a loop's output, where its input could have been reused
DEPARTURE = 1e-3  # once, not per byte, for leaving the written order, so that it wins a tie

NEAR_ELEMENTS = 1 << 13  # a block that fits the L1 cache
STREAMED_BYTES = 512  # shorter runs of memory waste cache lines and defeat prefetching


@dataclass(eq=False)
class Variable:
    """An op, or a stored value, that takes one order."""

    relation: Relation
    shapes: tuple[Shape, ...]  # per port
    fixed: bool = False
    fuses: bool = False  # its kernel can reorder what it reads or writes
    tiled_axis: int | None = None  # a loop walks this axis of the result
    candidates: list[LabelOrder] = field(init=False)

    def __post_init__(self) -> None:
        self.candidates = [relations.written_order(self.relation, self.shapes)]

    def order_at(self, port: int, order: LabelOrder) -> Order:
        return relations.port_order(self.relation, order, port, self.shapes[port])

    def view_at(self, port: int, order: LabelOrder) -> View:
        return self.port(port).view(order)

    def port(self, port: int) -> "_Port":
        return _Port(self.relation, port, self.shapes[port], tuple(self.candidates), self.fuses)


class _Port(NamedTuple):
    """One operand or result of a site. It is hashable so that a model's repeated layers share cached costs."""

    relation: Relation
    number: int
    shape: Shape
    candidates: tuple[LabelOrder, ...]
    fuses: bool

    def view(self, order: LabelOrder) -> View:
        return digits.view_of(len(self.shape), relations.port_order(self.relation, order, self.number, self.shape))


def stored_value(shape: Shape, fixed: bool, tiled_axis: int | None = None) -> Variable:
    whole = () if tiled_axis is None else (tiled_axis,)
    return Variable(Relation((tuple(range(len(shape))),), whole), (shape,), fixed, tiled_axis=tiled_axis)


class Link(NamedTuple):
    """The result of `source` reaches a port of `destination` through reshapes and transposes."""

    source: Variable
    steps: tuple[Step, ...]
    destination: Variable
    port: int
    bytes: float


class Tiles(NamedTuple):
    """A loop reads or writes `site` in tiles that take `length` indices of its tiled axis."""

    site: Variable
    length: int
    element_bytes: int
    bytes: float


class Reuse(NamedTuple):
    """A loop can write its tiles over those it read, if both lie at the same addresses."""

    read: Variable
    written: Variable
    bytes: float


@dataclass
class Problem:
    links: list[Link] = field(default_factory=list)  # in program order
    tiles: list[Tiles] = field(default_factory=list)
    reuses: list[Reuse] = field(default_factory=list)


def assign(sites: list[Variable], problem: Problem, cached: bool = False) -> dict[Variable, LabelOrder]:
    _propagate(problem)
    index = {site: position for position, site in enumerate(sites)}
    single = [DEPARTURE * np.minimum(np.arange(len(site.candidates)), 1.0) for site in sites]
    for tiles in problem.tiles:
        single[index[tiles.site]] += _tile_costs(tiles)
    pairwise = [(index[link.source], index[link.destination], _copy_costs(link, cached)) for link in problem.links]
    pairwise += [(index[reuse.read], index[reuse.written], _reuse_costs(reuse)) for reuse in problem.reuses]
    choices = pbqp.cheapest(single, pairwise)
    return {site: site.candidates[choice] for site, choice in zip(sites, choices, strict=True)}


def short_run_penalty(run_bytes: int) -> float:
    """The extra cost per byte of touching memory in runs of this length."""
    return max(0.0, min(4.0, (STREAMED_BYTES / run_bytes - 1) / 4))


def _propagate(problem: Problem) -> None:
    links = [link for link in problem.links if link.bytes]
    for link in links:
        _spread(link.source, RESULT, link.steps, link.destination, link.port)
    for tiles in problem.tiles:
        _offer_tile_positions(tiles.site)
    for link in reversed(links):
        _spread(link.destination, link.port, views.undo(link.steps), link.source, RESULT)
    for link in links:
        _spread(link.source, RESULT, link.steps, link.destination, link.port)


def _spread(origin: Variable, origin_port: int, steps: tuple[Step, ...], site: Variable, port: int) -> None:
    if not site.fixed and len(site.candidates) < MOST_CANDIDATES:
        site.candidates = list(_with_offers(origin.port(origin_port), steps, site.port(port)))


@lru_cache(_CACHED)
def _with_offers(origin: _Port, steps: tuple[Step, ...], port: _Port) -> tuple[LabelOrder, ...]:
    seen = (views.apply(origin.view(candidate), steps) for candidate in origin.candidates)
    return _adopted(port, [digits.order_of(view) for view in seen if view is not None])


def _adopted(port: _Port, orders: list[Order]) -> tuple[LabelOrder, ...]:
    offers = (relations.adopt(port.relation, port.candidates[0], port.number, order) for order in orders)
    return tuple(dict.fromkeys([*port.candidates, *offers]))[:MOST_CANDIDATES]


def _offer_tile_positions(site: Variable) -> None:
    written = site.order_at(RESULT, site.candidates[0])
    tiled = [digit for digit in written if digit.axis == site.tiled_axis]
    others = [digit for digit in written if digit.axis != site.tiled_axis]
    orders = [(*others[:position], *tiled, *others[position:]) for position in range(len(others))]
    site.candidates = list(_adopted(site.port(RESULT), orders))


def _copy_costs(link: Link, cached: bool) -> pbqp.Costs:
    source, steps, destination, port, size = link
    if not size:
        return np.zeros((len(source.candidates), len(destination.candidates)))
    return size * _costs_per_byte(source.port(RESULT), steps, destination.port(port), cached)


@lru_cache(_CACHED)
def _costs_per_byte(source: _Port, steps: tuple[Step, ...], destination: _Port, cached: bool) -> pbqp.Costs:
    costs = np.zeros((len(source.candidates), len(destination.candidates)))
    copy = FUSED_COPY if source.fuses or destination.fuses else 1.0
    transposing = NEW_MINOR_AXIS + (NEW_MINOR_AXIS_IN_PACK if destination.relation.first else 0.0)
    wanted = [digits.order_of(destination.view(order)) for order in destination.candidates]
    for row, candidate in enumerate(source.candidates):
        view = views.apply(source.view(candidate), steps)
        if view is None:
            costs[row] = 1 + copy + transposing
            continue
        given = digits.order_of(view)
        for column, order in enumerate(wanted):
            if order != given:
                same_minor = (order[-1].axis, order[-1].stride) == (given[-1].axis, given[-1].stride)
                costs[row, column] = copy if same_minor else copy + transposing + cached * _distance(given, order)
    return costs


def _distance(given: Order, wanted: Order) -> float:
    """A transposition works block by block under the axes that stay in front. Large blocks leave the cache."""
    in_front = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(given, wanted, strict=False))))
    block = prod(digit.size for digit in given[in_front:])
    return DISTANT_MINOR_AXIS * min(1.0, max(0.0, log2(block / NEAR_ELEMENTS) / 8))


def _elements_after_tiled_axis(site: Variable) -> list[int]:
    counts = []
    for candidate in site.candidates:
        order = site.order_at(RESULT, candidate)
        position = [digit.axis for digit in order].index(site.tiled_axis or 0)
        counts.append(prod(digit.size for digit in order[position + 1 :]))
    return counts


def _tile_costs(tiles: Tiles) -> pbqp.Costs:
    runs = (count * tiles.length * tiles.element_bytes for count in _elements_after_tiled_axis(tiles.site))
    return tiles.bytes * np.array([short_run_penalty(run) for run in runs])


def _reuse_costs(reuse: Reuse) -> pbqp.Costs:
    read, written = _elements_after_tiled_axis(reuse.read), _elements_after_tiled_axis(reuse.written)
    return SECOND_BUFFER * reuse.bytes * np.not_equal.outer(read, written)
