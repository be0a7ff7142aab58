"""Partition first: most exchanges appear only once XLA has split a program over its devices."""

from math import prod

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import Graph, Kind, Node, manual, names, query, table
from hlotool.rewrite.loops.unroll import could_unroll
from hlotool.rewrite.stencils.expansions import MOST_COMPONENTS
from hlotool.xla.compiling.compiler import Compiler
from hlotool.xla.compiling.partition import partition
from hlotool.xla.hlo import parser

_SHIFTS = tuple(f"stablehlo.{name}" for name in ("slice", "concatenate", "pad"))


def partitioned(module: ir.Module, compiler: Compiler) -> ir.Module:
    """An equivalent module that is one fully manual computation. Raises `Declined` if that is not proved."""
    taken = partition(module, compiler.target, compiler.options)
    manual.check_groups(taken.module, taken.groups)
    return manual.wrap(taken.module, module, taken.arguments, taken.results)


def has_partitioning_callback(module: ir.Module) -> bool:
    """Such a call holds an address in the process that lowered it."""
    return any(query.call_target(op) in names.PARTITIONING_CALLBACKS for op in query.nested(module.operation))


def has_anchor(compiled: str) -> bool:
    return any(parser.count_in_text(compiled, table.TABLE[kind].anchor.replace("_", "-")) for kind in table.ANCHORS)


def hides_work(graph: Graph, compiled: str) -> bool:
    """Whether the partitioned program could show the passes more than this graph does."""
    if not has_anchor(compiled):
        return any(node.unpartitioned and could_unroll(node) for node in graph.walk())
    manual_computations = sum(node.name == "sdy.manual_computation" for node in graph.nodes)
    exchanges = sum(node.kind is Kind.EXCHANGE for node in graph.walk())
    return (
        any(map(_computes_on_whole_arrays, graph.nodes))
        or manual_computations > 1
        or parser.count_in_text(compiled, "all-to-all") > exchanges
    )


def hides_stencils(graph: Graph, least_size: int) -> bool:
    """Whether a block that is yet to be split shifts large arrays. Beside a matrix product that is no grid solver."""

    def is_grid_solver(block: Graph) -> bool:
        large = [x for x in block.nodes if x.unpartitioned and x.type.size >= least_size]
        has_products = any(x.name == "stablehlo.dot_general" and _summed(x) > MOST_COMPONENTS for x in large)
        return sum(x.name in _SHIFTS for x in large) > 1 and not has_products

    return any(map(is_grid_solver, (graph, *(region for node in graph.walk() for region in node.regions))))


def _summed(dot: Node) -> int:
    numbers = stablehlo.DotDimensionNumbers(dict(dot.attributes)["dot_dimension_numbers"])
    return prod(dot.operands[0].shape[axis] for axis in numbers.lhs_contracting_dimensions)


def _computes_on_whole_arrays(node: Node) -> bool:
    if not node.unpartitioned or node.name in names.ANNOTATIONS:
        return False
    if node.name == "sdy.manual_computation":
        return any(inner.unpartitioned for inner in node.regions[0].nodes)
    return node.call_target not in names.ANNOTATION_TARGETS
