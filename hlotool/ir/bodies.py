"""The scalar functions that ops such as `reduce` and `sort` hold as regions."""

from jaxlib.mlir import ir

from hlotool.ir import names, query
from hlotool.ir.graph import Kind, Node

_SCALAR_OPS = names.POINTWISE | {"stablehlo.constant", "stablehlo.return"}


def combiner(reduction: ir.OpView, initial: Node) -> str | None:
    """The one op that a reduction combines with, if its result cannot depend on how its operand is stored.

    XLA may add the initial value any number of times, so that must change nothing.
    """
    block = reduction.regions[0].blocks[0]
    if len(block.operations) != 2 or reduction.operands[0].type.element_type != block.arguments[0].type.element_type:
        return None
    combine, finish = block.operations
    if set(combine.operands) != set(block.arguments) or list(finish.operands) != list(combine.results):
        return None
    name = query.name_of(combine)
    is_identity = (
        name in names.IDENTITIES and initial.kind is Kind.CONSTANT and initial.detail == names.IDENTITIES[name]
    )
    return name if is_identity or name in names.IDEMPOTENT else None


def are_self_contained(operation: ir.OpView) -> bool:
    """Whether its regions compute from their arguments alone, and so do the same anywhere and on any device."""
    inner = list(query.nested(operation))
    own = {argument for region in operation.regions for block in region.blocks for argument in block.arguments}
    own.update(result for op in inner for result in op.results)
    return all(query.name_of(op) in _SCALAR_OPS and own.issuperset(op.operands) for op in inner)


def copy(source: ir.OpView, destination: ir.OpView) -> None:
    """Fills the empty regions of `destination`."""
    spare = source.operation.clone()
    for filled, empty in zip(spare.regions, destination.regions, strict=True):
        filled.blocks[0].append_to(empty)
    spare.operation.erase()
