"""Writes a graph out as the entry function of a copy of the module that it came from."""

from collections.abc import Sequence

from jaxlib.mlir import ir, passmanager

from hlotool.ir import query
from hlotool.ir.graph import Graph, Kind, Node
from hlotool.ir.gspmd import without_shared_values
from hlotool.ir.lockstep import without_partial_permutations
from hlotool.ir.types import to_mlir
from hlotool.ir.writers import WRITERS
from hlotool.kernels import calls


def emit(graph: Graph, original: ir.Module) -> ir.Module:
    """The signature and all attributes are the original's. Raises if the result is not valid."""
    with original.context, original.operation.location:
        module = query.emptied(original)
        main = query.entry_function(original)
        with ir.InsertionPoint(module.body):
            for operation in original.body.operations:
                if operation == main:
                    _write_function(without_shared_values(without_partial_permutations(graph)), operation)
                else:
                    operation.operation.clone()
        calls.declare(module, (node.call.kernel for node in graph.walk() if node.kind is Kind.KERNEL))
        passmanager.PassManager.parse("builtin.module(symbol-dce)").run(module.operation)
        module.operation.verify()
    return module


def _write_function(graph: Graph, original: ir.OpView) -> None:
    with original.location:
        function = ir.Operation.create("func.func", attributes=query.attributes_of(original), regions=1)
        locations = [argument.location for argument in original.regions[0].blocks[0].arguments]
        write_region(graph, function.regions[0], (), locations)


def write_region(
    graph: Graph, region: ir.Region, captured: Sequence[ir.Value], locations: Sequence[ir.Location] | None = None
) -> None:
    own = graph.parameters[: len(graph.parameters) - graph.captures]
    block = region.blocks.append(*(to_mlir(node.type) for node in own), arg_locs=locations)
    values = {node: [value] for node, value in zip(graph.parameters, [*block.arguments, *captured], strict=True)}
    with ir.InsertionPoint(block):
        for node in graph.nodes:
            if node.kind is Kind.RESULT:
                values[node] = [values[node.operands[0]][node.index]]
                continue
            if node.literal is not None:
                values[node] = list(node.literal.operation.clone().results)
                continue
            with node.location or ir.Location.current:
                operands = [values[operand][0] for operand in node.operands]
                values[node] = list(WRITERS.get(node.kind, _write_as_read)(node, operands).results)
        ir.Operation.create(graph.terminator, operands=[values[node][0] for node in graph.results])


def _write_as_read(node: Node, operands: Sequence[ir.Value]) -> ir.OpView:
    own = len(operands) - (node.regions[0].captures if node.regions else 0)
    result_types = (node.type,) if node.result_types is None else node.result_types
    operation = ir.Operation.create(
        node.name,
        [to_mlir(result_type) for result_type in result_types],
        list(operands[:own]),
        dict(node.attributes),
        regions=len(node.regions),
    )
    for graph, region in zip(node.regions, operation.regions, strict=True):
        write_region(graph, region, operands[own:])
    return operation
