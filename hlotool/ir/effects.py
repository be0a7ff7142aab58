"""Effects and aliasing. Every pass asks here before it moves, merges, repeats or drops an op.

A *fence* is an op that nothing may cross: a side effect, an unknown op, a barrier, either end of an async
pair, a call that overwrites an operand, or a collective other than an understood exchange. Fences cut a block
into *spans*. Inside a span all ops are pure functions of their operands. Exchanges may pass one another
there, because every device runs the same rewritten module.
"""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import names, query, table
from hlotool.ir.graph import Effect, Graph, Kind, Node

_ASYNC_STEPS = ("start", "update", "done")


class Classifier:
    """Finds the effect of an op in a module, through its regions and callees."""

    def __init__(self, module: ir.Module) -> None:
        self._function_effect = query.per_function(module, self._body_effect, if_recursive=Effect.UNKNOWN)

    def effect_of(self, operation: ir.OpView) -> Effect:
        return max(self._own_effect(op) for op in (operation, *query.nested(operation)))

    def _own_effect(self, operation: ir.OpView) -> Effect:
        name = query.name_of(operation)
        if any(isinstance(value.type, stablehlo.TokenType) for value in (*operation.operands, *operation.results)):
            return Effect.UNKNOWN
        if name in names.PURE or name in table.TABLE:
            return Effect.NONE
        if name in query.CALLEE_ROLES:
            return self._function_effect(operation.attributes[query.CALLEE_ROLES[name]].value)
        if name == "stablehlo.custom_call":
            return _custom_call_effect(operation)
        if name in names.COLLECTIVES:
            return Effect.COLLECTIVE
        if name in names.ANNOTATIONS:
            return Effect.ANNOTATION
        if name == "stablehlo.optimization_barrier":
            return Effect.BARRIER
        return Effect.ASYNC if name.endswith(_ASYNC_STEPS) else Effect.UNKNOWN

    def _body_effect(self, function: ir.OpView) -> Effect:
        return max(map(self._own_effect, query.nested(function)), default=Effect.UNKNOWN)  # an external one has no ops


def _custom_call_effect(operation: ir.OpView) -> Effect:
    attributes = query.attributes_of(operation)
    target = attributes["call_target_name"].value
    if query.declares_side_effect(operation):
        return Effect.UNKNOWN
    if target in names.ANNOTATION_TARGETS:
        return Effect.ANNOTATION
    if target.endswith(_ASYNC_STEPS):
        return Effect.ASYNC
    return Effect.ALIASING if len(attributes.get("output_operand_aliases", ())) else Effect.UNKNOWN


def is_fence(node: Node) -> bool:
    return node.effect > Effect.ANNOTATION


def is_pure(node: Node) -> bool:
    """Whether the op may be dropped when unused, or merged, moved and repeated inside its span."""
    return node.effect <= Effect.EXCHANGE


def lets_pure_ops_pass(node: Node) -> bool:
    """A collective touches only its operands, so pure ops that it does not read may run on either side of it."""
    return node.effect <= Effect.COLLECTIVE


class Spans:
    """Which ops of one block may be combined."""

    def __init__(self, graph: Graph) -> None:
        self._span = dict.fromkeys(graph.parameters, 0)
        self._outlives_span: set[Node] = set()
        self._fenced: set[Node] = set()
        span = 0
        for node in graph.nodes:
            self._outlives_span.update(operand for operand in node.operands if self._span[operand] != span)
            if is_fence(node):
                self._fenced.update((node, *node.operands))
                span += 1
            self._span[node] = span
        self._outlives_span.update(result for result in graph.results if self._span[result] != span)

    def index(self, node: Node) -> int:
        return self._span[node]

    def together(self, first: Node, second: Node) -> bool:
        """Whether both ops are pure, with no fence between them."""
        return is_pure(first) and is_pure(second) and self._span[first] == self._span[second]

    def outlives_span(self, node: Node) -> bool:
        """Whether the value is read after a later fence, so that it must exist before that fence."""
        return node in self._outlives_span

    def may_overwrite(self, node: Node) -> bool:
        """Whether the value's last reader may reuse its buffer. An argument must have been donated."""
        if node in self._fenced or node.kind is Kind.CONSTANT:
            return False
        if node.kind is Kind.RESULT:
            return node.operands[0].effect <= Effect.COLLECTIVE
        return node.overwritable if node.kind is Kind.PARAMETER else is_pure(node)
