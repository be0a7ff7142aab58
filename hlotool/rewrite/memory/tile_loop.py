"""Replaces a run by a loop that does it one tile at a time."""

from dataclasses import replace

from hlotool.ir import Builder, ValueType, parameter
from hlotool.ir.graph import Graph, Kind, Node, TileLoop
from hlotool.layout import Digit, digits
from hlotool.rewrite.common.runs import Run, RunFinder

_COUNTER = ValueType((), "i32")
_FILLERS = 256  # distinct constants, each exact in a float of 16 bits


def tile_loop(
    run: Run, length: int, finder: RunFinder, first_filler: int, build: Builder, new: dict[Node, Node]
) -> list[Node]:
    """Arrays enter and leave with the digit as axis 0. How they are stored is chosen later."""
    reusable = () if run.extent % length else _reusable(finder, run)
    tiling = TileLoop(-(-run.extent // length), length, len(run.inputs), reusable)
    read = [build.digit_first(new[node], digit) for node, digit in run.inputs]
    # Each output starts filled with a different constant. XLA would merge equal fills, and then copy the result.
    blank = [
        build.full(index % _FILLERS * node.type.is_inexact, _with_digit_first(node.type, run.members[node]))
        for index, node in enumerate(run.outputs, first_filler)
    ]
    carries = (build.scalar(0, _COUNTER.element), *read, *blank)
    types = tuple(carry.type for carry in carries)
    loop = Node(
        Kind.WHILE,
        (*carries, *(new[node] for node in run.untiled())),
        ValueType(),
        payload=tiling,
        name="stablehlo.while",
        effect=max(node.effect for node in run.members),
        regions=(_condition(run, types, tiling.trips), _body(run, types, tiling.length)),
        result_types=types,
    )
    build.add(loop)
    return [
        build.digit_back(build.result(loop, index), node.shape, run.members[node])
        for index, node in enumerate(run.outputs, 1 + len(read))
    ]


def _reusable(finder: RunFinder, run: Run) -> tuple[int, ...]:
    values = [node for node, _ in run.inputs]
    return tuple(
        index for index, node in enumerate(values, 1) if values.count(node) == 1 and finder.may_overwrite(node, run)
    )


def _condition(run: Run, carry_types: tuple[ValueType, ...], trips: int) -> Graph:
    build, untiled = Builder(run.last.location), run.untiled()
    parameters = [parameter(value_type) for value_type in (*carry_types, *(node.type for node in untiled))]
    more = build.is_less(parameters[0], build.scalar(trips, _COUNTER.element))
    return replace(build.finish(parameters, [more]), captures=len(untiled))


def _body(run: Run, carry_types: tuple[ValueType, ...], length: int) -> Graph:
    """Windows are clamped to their array, so a last, partial tile overlaps the one before it."""
    build = Builder(run.last.location)
    counter, *arrays = carries = [parameter(value_type, overwritable=True) for value_type in carry_types]
    captured = {node: parameter(node.type) for node in run.untiled()}
    read, blank = arrays[: len(run.inputs)], arrays[len(run.inputs) :]
    start = {0: build.pointwise("multiply", counter, build.scalar(length, _COUNTER.element))}
    following = build.pointwise("add", counter, build.scalar(1, _COUNTER.element))
    windows = [build.read_window(array, start, (length, *array.shape[1:])) for array in read]
    tiles = run.on_part(build, windows, captured, length)
    written = [build.write_window(array, tile, start) for array, tile in zip(blank, tiles, strict=True)]
    body = build.finish([*carries, *captured.values()], [following, *read, *written])
    return replace(body, captures=len(captured))


def _with_digit_first(value_type: ValueType, digit: Digit) -> ValueType:
    split, axis = digits.isolated(value_type.shape, digit)
    return value_type.reshaped((digit.size, *split[:axis], *split[axis + 1 :]))
