"""Makes one CPU kernel of a sum and the complex pointwise chain before it.

XLA hands a plain sum to a library that knows no complex numbers, or cuts it into a tree, and stores the whole
summand first. A reduction of two arrays at once gets neither treatment, so XLA fuses its producers into it.
"""

from dataclasses import replace

from jaxlib.mlir import ir

from hlotool.ir import Builder, Graph, Kind, New, Node, Spans, ValueType, parameter, rebuild, walks
from hlotool.rewrite.common import Context, is_wide, is_zero, of_kind, rewrite
from hlotool.rewrite.common.ops import is_transcendental

_MOST_OPS = 32
_ROWS = range(512, 15, -1)  # lengths. A row is summed in sequence, so longer ones would round worse


@rewrite("fuse sum", needs=[Kind.REDUCE], suits="smallest_fused_sum")
def fuse_reductions(graph: Graph, context: Context) -> Graph:
    """Fuses complex arithmetic into the sum that consumes it."""
    smallest = context.target.smallest_fused_sum or 0
    spans, users = Spans(graph), graph.users()
    reading_complex = (op for op in of_kind(graph, Kind.POINTWISE) if any(x.type.is_complex for x in op.operands))
    from_complex = walks.dependents(of_kind(graph, Kind.POINTWISE), reading_complex)

    def fuse(build: Builder, node: Node, new: New) -> Node | None:
        summand, initial = node.operands
        if not (is_wide(node) and summand in from_complex and is_zero(initial)) or summand.type.bytes < smallest:
            return None
        *outer, length = summand.shape
        row = next((size for size in _ROWS if length % size == 0), None)
        if len(users[summand]) > 1 or not spans.together(summand, node):
            return None
        if len(outer) not in node.axes or row is None:
            context.decline("it does not sum rows of the last axis", node)
            return None
        if _is_costly(summand):
            context.decline("the long or transcendental ops before it would run one element at a time", node)
            return None
        context.fire("the array that is summed is never stored", node)
        rows = _row_sums(build, build.reshape(new(summand), (*outer, length // row, row)))
        return build.add(replace(node, operands=(rows, new(initial))))

    return rebuild(graph, fuse, (node for node in of_kind(graph, Kind.REDUCE) if node.name == "stablehlo.add"))


def _is_costly(summand: Node) -> bool:
    """XLA vectorizes no reduction of two arrays, which for much arithmetic is slower than a pass over memory."""
    fused = walks.reachable(summand, lambda op: op.operands if op.is_view or op.kind is Kind.POINTWISE else ())
    large = [op for op in fused if op.kind is Kind.POINTWISE and op.type.size == summand.type.size]
    return len(large) > _MOST_OPS or any(map(is_transcendental, large))


def _row_sums(build: Builder, x: Node) -> Node:
    """Reduces `x` together with an array of zeros. Both sums are used, or XLA would make it a plain sum again."""
    scalar, sums = ValueType((), x.type.element), x.type.reshaped(x.shape[:-1])
    body, operands = Builder(build.location), [parameter(scalar) for _ in range(4)]
    adds = [body.pointwise("add", operands[index], operands[index + 2]) for index in range(2)]
    zero = build.scalar(0, scalar.element)
    pair = Node(
        Kind.OPAQUE,
        (x, build.full(0, x.type), zero, zero),
        ValueType(),
        name="stablehlo.reduce",
        attributes=(("dimensions", ir.DenseI64ArrayAttr.get([len(sums.shape)])),),
        regions=(body.finish(operands, adds),),
        result_types=(sums, sums),
    )
    build.add(pair)
    return build.pointwise("add", build.result(pair, 0), build.result(pair, 1))
