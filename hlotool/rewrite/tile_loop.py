"""Replaces a run by a loop that does it one tile at a time."""

from dataclasses import replace

from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import table
from hlotool.ir.builder import Builder, parameter
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node, TileLoop
from hlotool.ir.types import ValueType
from hlotool.layout import digits
from hlotool.layout.digits import Digit
from hlotool.layout.view import Shape
from hlotool.rewrite.runs import Cut, Run

_COUNTER = ValueType((), "i32")


def replace_run(graph: Graph, run: Run, length: int) -> Graph:
    """The loop stands where the run's last op stood. Earlier readers of its outputs move behind it."""
    build = Builder()
    new = {node: node for node in graph.parameters}
    last = next(reversed(run.members))
    postponed: dict[Node, None] = {}
    for node in graph.nodes:
        if node is last:
            build.location = node.location
            new.update(zip(run.outputs, _loop(build, graph, run, length, new), strict=True))
            for reader in postponed:
                if reader not in run.members:
                    new[reader] = build.copy(reader, [new[operand] for operand in reader.operands])
        elif node not in run.outputs and all(operand in new for operand in node.operands):
            new[node] = build.copy(node, [new[operand] for operand in node.operands])
        else:
            postponed[node] = None
    return build.finish(graph.parameters, [new[node] for node in graph.results], graph)


def _loop(build: Builder, graph: Graph, run: Run, length: int, new: dict[Node, Node]) -> list[Node]:
    """Arrays enter and leave with the digit as axis 0. How they are stored is chosen later."""
    untiled = list(
        dict.fromkeys(
            operand
            for node, digit in run.members.items()
            for operand, cut in zip(node.operands, table.backward(node, digit) or (), strict=True)
            if cut is None
        )
    )
    read = [digit_first(build, new[node], digit) for node, digit in run.inputs]
    blank = [
        build.full(0, node.type.reshaped(_digit_first_shape(node.shape, run.members[node]))) for node in run.outputs
    ]
    carries = (build.scalar(0, _COUNTER.element), *read, *blank)
    trips = -(-run.extent // length)
    tiling = TileLoop(trips, length, len(read), () if run.extent % length else _reusable(graph, run))
    types = tuple(carry.type for carry in carries)
    loop = Node(
        Kind.WHILE,
        (*carries, *(new[node] for node in untiled)),
        ValueType(),
        detail=tiling,
        effect=max(node.effect for node in run.members),
        regions=(_condition(build, types, untiled, trips), _body(types, untiled, run, length)),
        result_types=types,
    )
    build.add(loop)
    return [
        digit_back(build, build.result(loop, index), node.shape, run.members[node])
        for index, node in enumerate(run.outputs, 1 + len(read))
    ]


def _reusable(graph: Graph, run: Run) -> tuple[int, ...]:
    spans, users = Spans(graph), graph.users()
    values = [node for node, _ in run.inputs]
    return tuple(
        index
        for index, node in enumerate(values, 1)
        if values.count(node) == 1 and spans.may_overwrite(node) and all(user in run.members for user in users[node])
    )


def _condition(outer: Builder, carries: tuple[ValueType, ...], untiled: list[Node], trips: int) -> Graph:
    build = Builder(outer.location)
    parameters = [parameter(value_type) for value_type in (*carries, *(node.type for node in untiled))]
    less = (("comparison_direction", stablehlo.ComparisonDirectionAttr.get("LT")),)
    limit = build.scalar(trips, _COUNTER.element)
    more = build.pointwise("compare", parameters[0], limit, element="i1", attributes=less)
    return replace(build.finish(parameters, [more]), captures=len(untiled))


def _body(carry_types: tuple[ValueType, ...], untiled: list[Node], run: Run, length: int) -> Graph:
    """Windows are clamped to their array, so a last, partial tile overlaps the one before it."""
    build = Builder(next(reversed(run.members)).location)
    counter, *arrays = carries = [parameter(value_type, overwritable=True) for value_type in carry_types]
    captured = {node: parameter(node.type) for node in untiled}
    read, blank = arrays[: len(run.inputs)], arrays[len(run.inputs) :]
    start = {0: build.pointwise("multiply", counter, build.scalar(length, _COUNTER.element))}
    following = build.pointwise("add", counter, build.scalar(1, _COUNTER.element))

    tiles: dict[Cut, Node] = {}
    for (node, digit), array in zip(run.inputs, read, strict=True):
        window = build.read_window(array, start, (length, *array.shape[1:]))
        shape = digits.resized(node.shape, digit, length)
        tiles[node, digit] = digit_back(build, window, shape, digit._replace(size=length))
    for node, digit in run.members.items():
        build.location = node.location
        cuts = zip(node.operands, table.backward(node, digit) or (), strict=True)
        operands = tuple(tiles[operand, cut] if cut else captured[operand] for operand, cut in cuts)
        tiles[node, digit] = build.add(table.resized(node, operands, digit, length))
    written = []
    for node, array in zip(run.outputs, blank, strict=True):
        digit = run.members[node]
        tile = digit_first(build, tiles[node, digit], digit._replace(size=length))
        written.append(build.write_window(array, tile, start))
    body = build.finish([*carries, *captured.values()], [following, *read, *written])
    return replace(body, captures=len(untiled))


def _digit_first_shape(shape: Shape, digit: Digit) -> Shape:
    split, axis = digits.isolated(shape, digit)
    return (digit.size, *split[:axis], *split[axis + 1 :])


def digit_first(build: Builder, x: Node, digit: Digit) -> Node:
    split, axis = digits.isolated(x.shape, digit)
    return build.move_axis(build.reshape(x, split), axis, 0)


def digit_back(build: Builder, x: Node, shape: Shape, digit: Digit) -> Node:
    _, axis = digits.isolated(shape, digit)
    return build.reshape(build.move_axis(x, 0, axis), shape)
