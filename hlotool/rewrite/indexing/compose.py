"""Composes chains of slices, pads, rolls and the like, wherever one map copies less than the chain."""

from collections.abc import Callable, Iterable, Mapping

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild
from hlotool.rewrite.common import Context, is_op, rewrite
from hlotool.rewrite.indexing import known_indices
from hlotool.rewrite.indexing.composer import Composer
from hlotool.rewrite.indexing.folding import folded
from hlotool.rewrite.indexing.indexed import Indexed
from hlotool.rewrite.indexing.selection import KINDS, Selection

_MOST_OPS = 200  # that one map is followed through
_REPEATED_SHARE = 0.75  # the largest part of a pointwise op that is computed again while others need all of it
_STORING = (Kind.PAD, Kind.CONCATENATE, Kind.ROLL, Kind.WRITE_WINDOW)  # the others only change where XLA reads


@rewrite("index maps", suits="smallest_respelled_bytes", adds_views=True)
def compose_index_maps(graph: Graph, context: Context) -> Graph:
    """Makes one copy, or none, of a chain of slices, pads, rolls, and gathers at known indices."""

    def is_large(node: Node) -> bool:
        return context.target.is_worth_respelling(*(x.type.bytes for x in (node, *node.operands)))

    def respell(build: Builder, node: Node, new: New) -> Node | None:
        op = Indexed.of(node)
        if made := known_indices.respelled(build, op, new) if op else None:
            context.fire(f"a {node.name.partition('.')[2]} at regular indices becomes slices", node)
        return made

    if not any((node.kind in _STORING or Indexed.of(node)) and is_large(node) for node in graph.nodes):
        return graph
    before, plain = len(context.log.fired), folded(graph)
    plain = rebuild(plain, respell, (node for node in plain.nodes if node.kind is Kind.OPAQUE and is_large(node)))
    result = composed(plain, is_large, lambda node: context.fire("several copies become one, or none", node))
    return result if len(context.log.fired) > before else graph


def composed(
    graph: Graph, is_wanted: Callable[[Node], bool] = bool, on_change: Callable[[Node], object] = bool
) -> Graph:
    users, reaches_store = graph.users(), set[Node]()
    for node in graph.nodes:
        if node.kind in _STORING or (_is_passed(node) and not reaches_store.isdisjoint(node.operands)):
            reaches_store.add(node)

    def is_root(node: Node) -> bool:
        joins_pads = is_op(node, "add") and any(x.kind is Kind.PAD for x in node.operands)
        return (joins_pads or node.kind in KINDS) and not reaches_store.isdisjoint(node.operands) and is_wanted(node)

    def compose(build: Builder, node: Node, new: New) -> Node | None:
        written = build.keep(node, tuple(map(new, node.operands)))
        shared = set(map(new, _shared_operands(node, users)))
        cone = _cone(written, set())
        beyond = {operand for op in cone for operand in op.operands} - cone
        private = _cone(written, shared | beyond)

        def opens_any(wanted: Selection) -> bool:
            is_repeated = wanted.source.kind is Kind.POINTWISE and wanted.source not in private
            return wanted.source in cone and not (
                is_repeated and written.type.size > _REPEATED_SHARE * wanted.source.type.size
            )

        for opens in (opens_any, lambda wanted: wanted.source in private)[: 1 + bool(shared)]:
            made = Composer(build, opens, 2 * _MOST_OPS).taken(written, {})
            kept = _cone(made, beyond, 2 * _MOST_OPS)
            added, bypassed = _stored(kept - cone), cone - kept
            if added < _stored(bypassed & private) or (not added and _stored(bypassed)):
                on_change(node)
                return made
        return None

    # A chain is composed from its end, where all of it is seen.
    roots = set(filter(is_root, graph.nodes))
    ends = (root for root in roots if len(set(users[root])) > 1 or not roots.issuperset(users[root]))
    return rebuild(graph, compose, ends)


def _is_passed(node: Node) -> bool:
    return node.is_view or node.kind in KINDS or node.kind in (Kind.POINTWISE, Kind.BROADCAST)


def _stored(nodes: Iterable[Node]) -> int:
    return sum(node.type.bytes for node in nodes if node.kind in _STORING)


def _cone(end: Node, stops: set[Node], most: int = _MOST_OPS) -> set[Node]:
    """The nearest ops that a map might be followed through."""
    found, pending = set[Node](), [end]
    for node in pending:
        if node not in found and node not in stops and _is_passed(node) and len(found) < most:
            found.add(node)
            pending += node.operands
    return found


def _shared_operands(end: Node, users: Mapping[Node, list[Node | None]]) -> set[Node]:
    """Where the ops that only `end` needs stop."""
    private, shared, pending = {end}, set[Node](), list(end.operands)
    for node in pending:
        if node not in private and _is_passed(node):
            if len(private) < _MOST_OPS and private.issuperset(users[node]):
                private.add(node)
                shared.discard(node)
                pending += node.operands
            else:
                shared.add(node)
    return shared
