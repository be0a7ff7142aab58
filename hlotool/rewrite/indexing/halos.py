"""Gives all the periodic shifts of one array one wrapped copy to read.

XLA's CPU kernels vectorize a slice, but not a roll. So each roll costs a pass over memory, or slows its consumer.
"""

from collections import defaultdict

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, rebuild
from hlotool.layout.piecewise import Piecewise
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.indexing.composer import Composer
from hlotool.rewrite.indexing.selection import KINDS, Selection

_WIDEST = 1 / 8  # of the axis
_MOST_OPS = 16  # that spell one shift


@rewrite("shared halo", exact=True, needs=(Kind.ROLL, Kind.CONCATENATE), suits="stores_shifts")
def share_halos(graph: Graph, context: Context) -> Graph:
    """Wraps an array once for all the shifts of a stencil, which become slices."""
    spans, stencils = Spans(graph), defaultdict[tuple[Node, int, int], dict[Node, int]](dict)
    for node, (source, axis, shift) in _shifts(graph, context).items():
        stencils[source, axis, spans.index(node)][node] = shift
    stencil_of = {node: key for key, shifts in stencils.items() if _repays(shifts) for node in shifts}

    def slice_halo(build: Builder, node: Node, new: New) -> Node:
        (source, axis, _), shifts = stencil_of[node], stencils[stencil_of[node]]
        low, high, length = min(*shifts.values(), 0), max(*shifts.values(), 0), source.shape[axis]
        if node is next(iter(shifts)):
            context.fire("the shifts of an array read one wrapped copy", node)
        wrapped = Piecewise.taking(range(length + low, length), range(length), range(high))
        halo = Selection.of(new(source), {axis: wrapped}).written(build)
        return build.slice(halo, {axis: (shifts[node] - low, shifts[node] - low + length, 1)})

    return rebuild(graph, slice_halo, stencil_of)


def _repays(shifts: dict[Node, int]) -> bool:
    """A lone slice of a wrapped array is in that form already."""
    return len(set(shifts.values())) > 1 or any(node.kind is Kind.ROLL for node in shifts)


def _shifts(graph: Graph, context: Context) -> dict[Node, tuple[Node, int, int]]:
    """For each short periodic shift along one axis, however it is spelled: its source, that axis and how far."""
    found, users = {}, graph.users()

    def note(build: Builder, node: Node, new: New) -> None:
        composer = Composer(build, lambda wanted: wanted.source.kind in KINDS, _MOST_OPS)
        selection = composer.resolved(Selection(build.keep(node, node.operands)))
        if len(selection.maps) == 1 and selection.source in users and selection.shape == selection.source.shape:
            ((axis, along),), length = selection.maps.items(), node.shape[next(iter(selection.maps))]
            first = along.pieces[0].start or 0
            shift = min(first, first - length, key=abs)
            if along == Piecewise.taking(range(first, length), range(first)) and abs(shift) <= _WIDEST * length:
                found[node] = selection.source, axis, shift

    large = (node for node in graph.nodes if node.kind in KINDS and context.target.is_worth_respelling(node.type.bytes))
    rebuild(graph, note, (node for node in large if all(x and x.kind is Kind.POINTWISE for x in users[node])))
    return found
