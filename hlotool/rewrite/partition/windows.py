"""Reads and writes a window at a traced place along a sharded axis."""

from dataclasses import replace

from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Builder, Kind, Node, collectives, parameter
from hlotool.rewrite.indexing.selection import layers_of
from hlotool.rewrite.partition.per_block import first_index, groups_along, per_block
from hlotool.rewrite.partition.site import Site

_INDEX_TYPES = ("i32", "i64")


def one_row(site: Site) -> list[Node] | None:
    """Each device offers one row."""
    node, axis = site.node, site.axis
    if axis is None or node.shape[axis] != 1 or node.operands[-1].type.element not in _INDEX_TYPES:
        return None
    groups = groups_along(site.at, axis)

    def body(build: Builder, x: Node, *indices: Node) -> list[Node]:
        starts = dict(zip(node.axes, indices, strict=True))
        index, rows = _clamped(build, starts[axis], site.x.shape[axis] - 1), build.full(x.shape[axis], indices[0].type)
        shape = tuple(node.shape[other] if other in node.axes else size for other, size in enumerate(x.shape))
        offered = build.read_window(x, {**starts, axis: build.pointwise("remainder", index, rows)}, shape)
        owner = build.pointwise("divide", index, rows)
        return [build.read_window(collectives.all_gather(build, offered, groups, axis), {axis: owner}, shape)]

    operands = [(site.new(site.x), site.at), *site.scalars(*node.operands[1:])]
    return per_block(site.build, operands, [site.at.along(axis, ())], body)


def few_rows_set(site: Site) -> list[Node] | None:
    """Each device writes the rows that fall in its block."""
    node, axis = site.node, site.axis
    _, update, *indices = node.operands
    if axis is None or indices[0].type.element not in _INDEX_TYPES:
        return None
    groups, width = groups_along(site.at, axis), update.shape[axis]
    if width * groups.peers > site.x.shape[axis]:
        return None

    def body(build: Builder, x: Node, rows: Node, *indices: Node) -> list[Node]:
        element, columns = indices[0].type.element, []
        for along, index in zip(node.axes, indices, strict=True):
            start = _clamped(build, index, site.x.shape[along] - update.shape[along])
            if along == axis:
                start = build.pointwise("subtract", start, first_index(build, groups, x.shape[axis], element))
            column = build.broadcast(start, (width,), ())
            column = build.pointwise("add", column, build.iota(width, element)) if along == axis else column
            columns.append(build.reshape(column, (width, 1)))
        return [_with_rows(build, x, build.concatenate(columns, 1), build.move_axis(rows, axis, 0), axis, node.axes)]

    operands = [(site.new(site.x), site.at), (site.new(update), site.at.along(axis, ())), *site.scalars(*indices)]
    return per_block(site.build, operands, [site.at], body)


def _with_rows(build: Builder, x: Node, indices: Node, rows: Node, axis: int, indexed: tuple[int, ...]) -> Node:
    """A scatter, which drops the rows that lie outside the array."""
    numbers = stablehlo.ScatterDimensionNumbers.get(list(range(1, len(x.shape))), [axis], [], [], list(indexed), 1)
    scalars = [parameter(x.type.reshaped(())) for _ in range(2)]
    attributes, body = (("scatter_dimension_numbers", numbers),), Builder().finish(scalars, scalars[1:])
    operands = (x, indices, rows)
    return build.add(
        Node(Kind.OPAQUE, operands, x.type, name="stablehlo.scatter", attributes=attributes, regions=(body,))
    )


def _clamped(build: Builder, index: Node, most: int) -> Node:
    return build.pointwise("clamp", build.full(0, index.type), index, build.full(most, index.type))


def traded(site: Site) -> list[Node] | None:
    """An exchange makes the axis whole, and shards another."""
    node, axis, at = site.node, site.axis, site.at
    if axis is None or not at.divides(node) or (node.kind is Kind.READ_WINDOW and layers_of(node)):
        return None
    if 2 * node.type.size < site.x.type.size // (2 if site.x.kind is Kind.CONCATENATE else 1):
        return None
    groups = groups_along(at, axis)
    others = (a for a, size in enumerate(node.shape) if a not in node.axes and size % (groups.peers * at.peers(a)) == 0)
    if (other := next(others, None)) is None:
        return None
    # A traced roll is a window of the array joined to itself, which is best joined after the exchange.
    is_joined = site.x.kind is Kind.CONCATENATE and site.x.axes == (axis,) and all(map(at.divides, site.x.operands))
    parts = site.x.operands if is_joined else (site.x,)
    arrays = list(dict.fromkeys(parts))

    def body(build: Builder, *blocks: Node) -> list[Node]:
        whole = {x: build.all_to_all(block, groups, other, axis) for x, block in zip(arrays, blocks, strict=False)}
        x = build.concatenate([whole[part] for part in parts], axis)
        shape = tuple(node.shape[a] if a in node.axes else size for a, size in enumerate(x.shape))
        result = build.add(replace(node, operands=(x, *blocks[len(arrays) :]), type=node.type.reshaped(shape)))
        return [build.all_to_all(result, groups, axis, other)]

    return per_block(site.build, [*((site.new(x), at) for x in arrays), *site.scalars(*node.operands[1:])], [at], body)
