"""Lets a tile loop write each tile over the one it read, which saves allocating and clearing a second array."""

from dataclasses import replace
from math import prod

from hlotool.ir import ANCHORS, Builder, Graph, Kind, New, Node, rebuild, walks
from hlotool.rewrite.common import Context, helper


def reusable_pairs(loop: Node) -> list[tuple[int, int]]:
    """Pairs each carry that a tile loop reads for the last time with a written one of equal size."""
    tiling = loop.tiling
    assert tiling is not None and loop.result_types is not None
    sizes = [(value_type.element, value_type.size) for value_type in loop.result_types]
    unpaired = list(range(1 + tiling.reads, len(sizes)))
    pairs = []
    for read in tiling.reusable:
        if written := next((index for index in unpaired if sizes[index] == sizes[read]), None):
            unpaired.remove(written)
            pairs.append((read, written))
    return pairs


@helper("reuse buffers", needs=[Kind.WHILE])
def reuse_buffers(graph: Graph, context: Context) -> Graph:
    """Writes each tile over the one that it was computed from."""
    moved: dict[Node, dict[int, int]] = {}  # by loop: where each written carry is now

    def reuse(build: Builder, node: Node, new: New) -> Node | None:
        if node.kind is Kind.RESULT and node.operands[0] in moved:
            loop = node.operands[0]
            return build.reshape(build.result(new(loop), moved[loop][node.index]), node.shape)
        if node.tiling is None:
            return None
        over = {written: read for read, written in reusable_pairs(node) if _same_tiles(node, read, written)}
        if not over:
            return None
        context.fire("each tile is written over its input", node, name="tiling")
        kept = [index for index in range(len(node.operands)) if index not in over]
        moved[node] = {index: kept.index(over.get(index, index)) for index in range(len(node.operands))}
        condition, body = node.regions
        condition = replace(condition, parameters=tuple(condition.parameters[index] for index in kept))
        body = _overwriting(body, over)
        operands, types = tuple(new(node.operands[index]) for index in kept), tuple(x.type for x in body.results)
        loop = replace(node, operands=operands, regions=(condition, body), result_types=types)
        return build.add(replace(loop, payload=replace(node.tiling, reusable=())))

    return rebuild(graph, reuse)


def _window_read(body: Graph, carry: int) -> Node | None:
    readers = [node for node in body.nodes if body.parameters[carry] in node.operands]
    return readers[0] if len(readers) == 1 and readers[0].kind is Kind.READ_WINDOW else None


def _same_tiles(loop: Node, read: int, written: int) -> bool:
    """Whether each trip writes exactly the addresses that it read, and no other trip reads."""
    body = loop.regions[1]
    reader, writer = _window_read(body, read), body.results[written]
    return (
        reader is not None
        and body.results[read] is body.parameters[read]
        and writer.kind is Kind.WRITE_WINDOW
        and writer.operands[0] is body.parameters[written]
        and prod(reader.shape[reader.axes[0] + 1 :]) == prod(writer.shape[writer.axes[0] + 1 :])
        and not _may_fuse_with_a_write(body, reader)
    )


def _may_fuse_with_a_write(body: Graph, reader: Node) -> bool:
    """XLA's CPU kernels can read what they have just overwritten, so a tile must be stored in between."""
    return not walks.dependents(body.nodes, [reader], lambda node: node.kind not in ANCHORS).isdisjoint(body.results)


def _overwriting(body: Graph, over: dict[int, int]) -> Graph:
    readers = {body.results[written]: reader for written, read in over.items() if (reader := _window_read(body, read))}

    def write_over(build: Builder, node: Node, new: New) -> Node:
        reader, (_, tile, start) = readers[node], node.operands
        tile = build.reshape(new(tile), reader.shape)
        return build.write_window(reader.operands[0], tile, {reader.axes[0]: new(start)})

    rebuilt = rebuild(body, write_over, readers)
    source = {read: written for written, read in over.items()}
    parameters = tuple(node for index, node in enumerate(body.parameters) if index not in over)
    results = (rebuilt.results[source.get(index, index)] for index in range(len(body.results)) if index not in over)
    return replace(rebuilt, parameters=parameters, results=tuple(results))
