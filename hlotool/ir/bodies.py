"""The scalar functions that ops such as `reduce` and `sort` hold as regions."""

from jaxlib.mlir import ir

from hlotool.ir import names, query
from hlotool.ir.graph import Node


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
    is_identity = name in names.IDENTITIES and initial.value == names.IDENTITIES[name]
    return name if is_identity or name in names.IDEMPOTENT else None


def copy(source: ir.OpView, destination: ir.OpView) -> None:
    """Fills the empty regions of `destination`."""
    spare = source.operation.clone()
    for filled, empty in zip(spare.regions, destination.regions, strict=True):
        filled.blocks[0].append_to(empty)
    spare.operation.erase()
