"""Splits the transpose after a tile's exchange between the pack and the unpack, so that both work on cache lines.

A plain unpack reads each row at one large stride, which maps its elements to a few cache sets and evicts them.
So the pack moves whole lines to their place, and the unpack transposes only neighbouring lines.
"""

from math import prod

from hlotool.ir import Builder, Graph, Kind, New, Node, rebuild
from hlotool.layout import Shape, view as views
from hlotool.rewrite.common import Context, of_kind, rewrite, seen_through
from hlotool.rewrite.common.chains import views_after

_FEWEST_LINES = 4  # between the elements of an unpacked row. Nearer ones do not evict each other


@rewrite("blocked unpack", exact=True, needs=[Kind.EXCHANGE], suits="has_cache", adds_views=True)
def block_unpacks(graph: Graph, context: Context) -> Graph:
    """Packs an exchange so that unpacking it reads neighbouring cache lines."""
    users, cache_bytes, line_bytes = graph.users(), context.target.cache_bytes or 0, context.target.line_bytes

    def block(build: Builder, node: Node, new: New) -> Node | None:
        if node.type.bytes > cache_bytes or not _packs_rows_of_an_fft(node):
            return None
        source, view = seen_through([node, *views_after(node, users)][-1])
        if source is not node or (blocked := _blocked(*views.as_transpose(view), node, line_bytes)) is None:
            return None
        shape, order = blocked
        context.fire("the data is sent in the order in which the receiver reads it", node)
        received = build.exchange(build.transpose(build.reshape(new(node.operands[0]), shape), order), node.groups)
        return build.reshape(build.transpose(received, views.inverse_permutation(order)), node.shape)

    return rebuild(graph, block, of_kind(graph, Kind.EXCHANGE))


def _packs_rows_of_an_fft(exchange: Node) -> bool:
    """An FFT has just left them in the cache. Read from memory, they are better packed in sequence."""
    source, view = seen_through(exchange.operands[0])
    _, permutation = views.as_transpose(view)
    return source.kind is Kind.FFT and list(permutation[-1:]) == [len(permutation) - 1]


def _blocked(
    shape: Shape, unpacking: tuple[int, ...], exchange: Node, line_bytes: int
) -> tuple[Shape, list[int]] | None:
    """The payload as [peers, ..., lines, line], and the order in which to send those axes."""
    peers, line, minor = exchange.shape[0], line_bytes // exchange.type.element_bytes, len(shape) - 1
    if minor < 1 or unpacking[-1] == minor or shape[0] % peers or shape[minor] % line:
        return None
    if prod(shape[unpacking[-1] + 1 :]) < _FEWEST_LINES * line or shape[minor] == line:
        return None
    split = (peers, shape[0] // peers, *shape[1:minor], shape[minor] // line, line)
    return split, [0, *(axis + 1 for axis in unpacking), minor + 2]
