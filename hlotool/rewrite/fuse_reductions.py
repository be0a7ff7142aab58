"""Makes one CPU kernel of a sum and the complex pointwise chain before it.

XLA hands a plain sum to a library that knows no complex numbers, or cuts it into a tree, and stores the whole
summand first. A reduction of two arrays at once gets neither treatment, so it takes its producers in.
"""

from collections.abc import Callable
from dataclasses import replace

from jaxlib.mlir import ir

from hlotool.ir.builder import Builder, parameter, rebuild
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Graph, Kind, Node, in_every_block
from hlotool.ir.types import ValueType
from hlotool.rewrite.log import Log
from hlotool.rewrite.ops import is_wide, is_zero

NAME = "fuse sum"
SMALLEST_BYTES = 1 << 18
_ROWS = range(512, 15, -1)  # lengths. A row is summed in sequence, so longer ones would round worse


def fuse_reductions(graph: Graph, log: Log) -> Graph:
    return in_every_block(graph, lambda block: _fuse_in_block(block, log))


def _fuse_in_block(graph: Graph, log: Log) -> Graph:
    spans, users = Spans(graph), graph.users()
    from_complex: set[Node] = set()
    for node in graph.nodes:
        if node.kind is Kind.POINTWISE and any(x.type.is_complex or x in from_complex for x in node.operands):
            from_complex.add(node)

    def fuse(build: Builder, node: Node, new: Callable[[Node], Node]) -> Node | None:
        if node.kind is not Kind.REDUCE or node.detail != "stablehlo.add":
            return None
        summand, initial = node.operands
        if not (is_wide(node) and summand in from_complex and is_zero(initial)) or summand.type.bytes < SMALLEST_BYTES:
            return None
        *outer, length = summand.shape
        row = next((size for size in _ROWS if length % size == 0), None)
        if len(users[summand]) > 1 or not spans.together(summand, node):
            return None
        if len(outer) not in node.axes or row is None:
            log.decline(NAME, "it does not sum rows of the last axis", node)
            return None
        log.fire(NAME, "the summand is never stored", node)
        rows = _row_sums(build, build.reshape(new(summand), (*outer, length // row, row)))
        return build.add(replace(node, operands=(rows, new(initial))))

    return rebuild(graph, fuse)


def _row_sums(build: Builder, x: Node) -> Node:
    """The second array is all zeros. Its sum is added, or XLA would drop it."""
    scalar, sums = ValueType((), x.type.element), x.type.reshaped(x.shape[:-1])
    body, operands = Builder(build.location), [parameter(scalar) for _ in range(4)]
    adds = [body.pointwise("add", operands[index], operands[index + 2]) for index in range(2)]
    zero = build.scalar(0, scalar.element)
    pair = Node(
        Kind.OPAQUE,
        (x, build.full(0, x.type), zero, zero),
        ValueType(),
        detail="stablehlo.reduce",
        attributes=(("dimensions", ir.DenseI64ArrayAttr.get([len(sums.shape)])),),
        regions=(body.finish(operands, adds),),
        result_types=(sums, sums),
    )
    build.add(pair)
    return build.pointwise("add", build.result(pair, 0), build.result(pair, 1))
