"""Cuts a block into segments, each of which one kernel computes."""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import replace
from math import prod

import numpy as np

from hlotool.ir import Fusion, Graph, Kind, Node, table, walks
from hlotool.kernels.backends import Backend, backend_of
from hlotool.kernels.lengths import LONGEST
from hlotool.layout import view as views
from hlotool.layout.index_map import IndexMap
from hlotool.layout.view import Factor
from hlotool.rewrite.common import is_wide, of_kind, seen_through
from hlotool.rewrite.kernels import copies
from hlotool.rewrite.kernels.growth import Growth, Segment, Site
from hlotool.rewrite.kernels.lowering import TooManyRepeats, drafted
from hlotool.rewrite.kernels.ordering import Ordering
from hlotool.rewrite.kernels.producers import MOST_RECOMPUTED, Producers
from hlotool.target import Target

_MOST_OPS = 160
_SHORTEST_RUN = 128  # bytes: the widest vector of complex numbers


def segmented(graph: Graph, ffts: Set[Node], target: Target) -> tuple[Site, list[Segment]]:
    """One of the segments holds each of these FFTs. The site's ordering keeps the ops of each together."""
    backend = backend_of(target)
    site = Site(ffts, Producers(graph, backend.functions), Ordering(graph), backend.parallel_rows)
    packs = [] if target.exchanges_one_buffer else list(_packs(graph, site.ordering))
    site.producers.stored.update(node for pack in packs for node in pack.maps)
    return site, [*packs, *_segments(site, backend)]


def _fits(segment: Segment, site: Site, backend: Backend) -> bool:
    try:
        return segment.is_simple or backend.can_schedule(drafted(segment, site.producers, is_trial=True)[0].kernel)
    except TooManyRepeats:
        return False


def _segments(site: Site, backend: Backend) -> Iterator[Segment]:
    for seed in [node for node in site.ordering.graph.nodes if node in site.ffts]:
        if site.ordering.is_grouped(seed):
            continue
        most, segment = _MOST_OPS, _best(site, seed, _MOST_OPS)
        while not _fits(segment, site, backend):
            segment = _best(site, seed, most := min(most, len(segment.maps)) * 3 // 4)
        site.ordering.group(segment.maps)
        site.producers.stored.update(segment.maps.keys() - segment.repeated)
        yield segment


def _best(site: Site, seed: Node, most_ops: int) -> Segment:
    """A short axis is unrolled if that lets the kernel take in ops which stack or pick its channels."""
    dense = IndexMap.dense(seed.shape)
    growths = [Growth(site, seed, dense, most_ops)]
    for axis, size in enumerate(seed.shape[:-1]):
        if 1 < size <= copies.MOST_CHANNELS and growths[0].obstacles and most_ops > 1:
            at = copies.covering(IndexMap((*dense.batch[:axis], (), *dense.batch[axis + 1 :]), (0,)), seed)
            growths += [Growth(site, seed, at, most_ops)] if at else []
    first = growths[0].obstacles
    growth = max(growths, key=lambda growth: len(first & growth.passed))
    growth.keep(_cheapest_cut(site, growth))
    growth.save_producers()
    return _with_repeats(site, growth.segment())


def _with_repeats(site: Site, segment: Segment) -> Segment:
    """Stores one value in place of several cheap functions of it, such as a gradient saves."""
    producers, sources, chains = site.producers, dict[Node, Node](), dict[Node, set[Node]]()
    for node in segment.maps:
        arrays = [x for x in node.operands if x in segment.maps or x not in producers.generated]
        own = {sources.get(x) for x in arrays}
        chain = {node, *node.operands}.union(*(chains.get(x, ()) for x in arrays))
        is_cheap = producers.is_transient(node) and len(chain) <= MOST_RECOMPUTED
        source = own.pop() if is_cheap and len(own) == 1 else None
        if source and not any(_needs_array(site, x) for x in producers.users[node] if x not in segment.reductions):
            sources[node], chains[node] = source, chain
        else:
            sources[node] = node
    derived = defaultdict[Node, list[Node]](list)
    for node in (x for x in segment.outputs if x in chains):
        derived[sources[node]].append(node)
    outputs, repeated = set(segment.outputs), set[Node]()
    for source, own_outputs in derived.items():
        if sum(x.type.bytes for x in own_outputs) > source.type.bytes * (source not in outputs):
            outputs = (outputs - set(own_outputs)) | {source}
            repeated |= {x for node in own_outputs for x in chains[node] if x in chains}
    return replace(segment, outputs=tuple(x for x in segment.maps if x in outputs), repeated=frozenset(repeated))


def _needs_array(site: Site, user: Node | None) -> bool:
    """Whether it reads its operand from memory, whoever computes that."""
    if user is not None and user.kind is Kind.RESHAPE:
        return any(_needs_array(site, x) for x in site.producers.users[user])
    is_wall = user is None or (table.entry_of(user).fusion is Fusion.NONE and user not in site.ffts)
    return is_wall or (user is not None and user.kind is Kind.WRITE_WINDOW)


def _cheapest_cut(site: Site, growth: Growth) -> set[Node]:
    """The members to keep. An op is left to its consumers if that stores fewer bytes."""
    users, members = site.producers.users, set(growth.maps)
    stored_anyway = {
        x
        for x in members
        if x in growth.reductions or any(_needs_array(site, user) for user in users[x] if user not in growth.reductions)
    }
    anchors = stored_anyway | {x for x in members if x.kind is Kind.FFT}
    required = {x for anchor in anchors for x in walks.reachable(anchor, lambda x: members.intersection(x.operands))}

    def stored_bytes(kept: set[Node]) -> int:
        outputs = {_unshaped(node, kept) for node in kept if not kept.issuperset(users[node])}
        return sum(node.type.bytes for node in outputs - stored_anyway)

    in_order = sorted(members, key=site.ordering.position.__getitem__)
    kept, cost = members, stored_bytes(members)
    for cut in [*([node] for node in reversed(in_order)), in_order]:
        smaller = kept - (walks.dependents(in_order, cut) - required - set(cut) if len(cut) == 1 else kept - required)
        if smaller != kept and (saving := cost - stored_bytes(smaller)) > 0:
            kept, cost = smaller, cost - saving
    # One buffer serves all reshapes of a value.
    for node in reversed(in_order):
        if node in kept and node.kind is Kind.RESHAPE and node.operands[0] in kept and kept.isdisjoint(users[node]):
            kept = kept - {node} if len(users[node.operands[0]]) > 1 else kept
    return kept


def _unshaped(node: Node, members: Set[Node]) -> Node:
    return _unshaped(node.operands[0], members) if node.kind is Kind.RESHAPE and node.operands[0] in members else node


def _packs(graph: Graph, ordering: Ordering) -> Iterator[Segment]:
    """The copies of a tile into an exchange's payload, which XLA would make element by element, once for each peer.

    Each has one row, whose indices are the tile's contiguous runs in the order in which they are stored.
    """
    for exchange in of_kind(graph, Kind.EXCHANGE):
        (payload,) = exchange.operands
        tile, view = seen_through(payload)
        if tile.kind is not Kind.READ_WINDOW or view.is_dense or not is_wide(tile) or ordering.is_grouped(payload):
            continue
        shape, permutation = views.as_transpose(view)
        run, count = shape[-1], prod(shape[:-1])
        if permutation[-1] == len(shape) - 1 and run * tile.type.element_bytes >= _SHORTEST_RUN and count <= LONGEST:
            runs = np.arange(count).reshape([shape[axis] for axis in permutation[:-1]])
            rows = run * runs.transpose(views.inverse_permutation(permutation[:-1])).ravel()
            ordering.group([payload])
            yield Segment({payload: IndexMap(((Factor(run, 1),),), tuple(rows.tolist()))}, (payload,), {})
