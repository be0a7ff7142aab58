"""Shares a transposition between the two copies around a tile's exchange, so that neither strides through memory.

Unpacking would gather each row from as many cache lines as it has elements, all at one stride, which a cache's few
ways cannot hold. So packing already moves whole lines to their place, and unpacking transposes neighbouring lines.
"""

from collections.abc import Callable
from math import prod

from hlotool.ir.builder import Builder, rebuild
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.layout import view as views
from hlotool.layout.view import Shape
from hlotool.rewrite.log import Log
from hlotool.rewrite.views import collapse_views, seen_through, views_after

NAME = "blocked unpack"
LINE_BYTES = 64
_FEWEST_LINES = 4  # between the elements of an unpacked row. Nearer ones do not evict each other


def block_unpacks(graph: Graph, log: Log, cache_bytes: int) -> Graph:
    return collapse_views(in_every_block(graph, lambda block: _block_in_block(block, log, cache_bytes)))


def _block_in_block(graph: Graph, log: Log, cache_bytes: int) -> Graph:
    users = graph.users()

    def block(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
        if node.kind is not Kind.EXCHANGE or node.type.bytes > cache_bytes or not _packs_rows_of_an_fft(node):
            return None
        source, view = seen_through([node, *views_after(node, users)][-1])
        if source is not node or (blocked := _blocked(*views.as_transpose(view), node)) is None:
            return None
        shape, order = blocked
        log.fire(NAME, "the exchange carries cache lines in the order that they are unpacked", node)
        received = build.exchange(build.transpose(build.reshape(new(node.operands[0]), shape), order), node.detail)
        return build.reshape(build.transpose(received, views.inverse_permutation(order)), node.shape)

    return rebuild(graph, block)


def _packs_rows_of_an_fft(exchange: Node) -> bool:
    """An FFT has just left them in the cache. Read from memory, they are better packed in sequence."""
    source, view = seen_through(exchange.operands[0])
    _, permutation = views.as_transpose(view)
    return source.kind is Kind.FFT and list(permutation[-1:]) == [len(permutation) - 1]


def _blocked(shape: Shape, unpacking: tuple[int, ...], exchange: Node) -> tuple[Shape, list[int]] | None:
    """The payload as [peers, ..., lines, line], and the order in which to send those axes."""
    peers, line, minor = exchange.shape[0], LINE_BYTES // exchange.type.element_bytes, len(shape) - 1
    if minor < 1 or unpacking[-1] == minor or shape[0] % peers or shape[minor] % line:
        return None
    if prod(shape[unpacking[-1] + 1 :]) < _FEWEST_LINES * line or shape[minor] == line:
        return None
    split = (peers, shape[0] // peers, *shape[1:minor], shape[minor] // line, line)
    return split, [0, *(axis + 1 for axis in unpacking), minor + 2]
