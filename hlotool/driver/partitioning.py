"""Partition first: most exchanges appear only once XLA has split a program over its devices."""

from jaxlib.mlir import ir

from hlotool.ir import Graph, Kind, Node, manual, names, query, table
from hlotool.rewrite.loops.unroll import could_unroll
from hlotool.xla.compiling.compiler import Compiler
from hlotool.xla.compiling.partition import partition
from hlotool.xla.hlo import parser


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


def _computes_on_whole_arrays(node: Node) -> bool:
    if not node.unpartitioned or node.name in names.ANNOTATIONS:
        return False
    if node.name == "sdy.manual_computation":
        return any(inner.unpartitioned for inner in node.regions[0].nodes)
    return node.call_target not in names.ANNOTATION_TARGETS
