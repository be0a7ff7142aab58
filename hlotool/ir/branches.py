"""Finds conditionals in which peers may take different branches and still meet in an exchange.

Rewriting the exchanges of one such branch would leave the peers in another waiting for ever.
"""

from jaxlib.mlir import ir

from hlotool.ir import query

_CONDITIONALS = ("stablehlo.case", "stablehlo.if")
_UNIFORM = "hlotool.uniform"  # all devices take the same branch


class Branches:
    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._function_exchanges = query.per_function(module, self._exchanges, if_recursive=True)

    def may_meet(self, operation: ir.OpView) -> bool:
        if query.name_of(operation) not in _CONDITIONALS or _UNIFORM in operation.attributes:
            return False
        return sum(map(self._region_exchanges, operation.regions)) > 1

    def all_that_may_meet(self) -> list[ir.OpView]:
        return list(filter(self.may_meet, query.nested(self._module.operation)))

    def _region_exchanges(self, region: ir.Region) -> bool:
        return any(self._exchanges(operation) for block in region.blocks for operation in block.operations)

    def _exchanges(self, operation: ir.OpView) -> bool:
        name = query.name_of(operation)
        if name == "sdy.manual_computation":
            return False  # the conditional is outside it, where all devices see one predicate
        if name == "func.call":
            return self._function_exchanges(operation.attributes["callee"].value)
        return name == "stablehlo.all_to_all" or any(map(self._region_exchanges, operation.regions))


def mark_uniform(module: ir.Module) -> None:
    """For a module whose branches got their exchanges from the partitioner, which replicates predicates."""
    for operation in Branches(module).all_that_may_meet():
        operation.attributes[_UNIFORM] = ir.UnitAttr.get()
