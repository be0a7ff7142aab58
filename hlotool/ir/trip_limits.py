"""Cuts a module's loops short. What is left runs the same loop bodies on the same inputs, and always ends soon."""

from collections.abc import Iterator

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlotool.ir import query

_FEWEST_TRIPS = 8


def limited(module: ir.Module, share: float, most_unknown: int) -> ir.Module | None:
    """The outermost long counted loops keep that share of their trips, and any other loop ends after `most_unknown`.

    None if it has no such loop.
    """
    module = query.copy_of(module)
    functions, seen = query.symbols(module, "func.func"), set[str]()

    def long_loops(parent: ir.OpView) -> Iterator[tuple[ir.OpView, int]]:
        for op in (op for region in parent.regions for block in region.blocks for op in block.operations):
            trips = _counted(op)
            if trips and (kept := max(int(len(trips) * share), _FEWEST_TRIPS)) < len(trips):
                yield op, trips[kept]
            elif query.name_of(op) != "func.call":
                yield from long_loops(op)
            elif (callee := op.attributes["callee"].value) not in seen:
                seen.add(callee)
                yield from long_loops(functions[callee])

    ops, bounded = list(query.nested(module.operation)), list(long_loops(functions["main"]))
    unknown = [op for op in ops if query.name_of(op) == "stablehlo.while" and _counted(op) is None]
    unwritten = [op for op in ops if query.call_target(op) == "AllocateBuffer"]
    with module.context, module.operation.location:
        for loop, bound in bounded:
            test = _last(loop.regions[0]).operands[0].owner
            with ir.InsertionPoint(test):
                test.operands[1] = _integer(bound, test.operands[1].type)
        for buffer in unwritten:  # the missing trips would have filled it
            query.replace_by_zeros(buffer)
        for loop in reversed(unknown):
            _guard(loop, most_unknown)
    return module if bounded or unknown else None


def _counted(op: ir.OpView) -> range | None:
    """The counter's values, if it is a loop whose counter grows by one from a constant to a constant."""
    if query.name_of(op) != "stablehlo.while":
        return None
    condition, body = op.regions
    test = _last(condition).operands[0].owner
    if not (_is(test, "stablehlo.compare") and "LT" in str(test.attributes["comparison_direction"])):
        return None
    if test.operands[0] not in (carries := list(condition.blocks[0].arguments)):
        return None
    step = _last(body).operands[index := carries.index(test.operands[0])].owner
    if not (_is(step, "stablehlo.add") and step.operands[0] == body.blocks[0].arguments[index]):
        return None
    start, bound, by = map(_value, (op.operands[index], test.operands[1], step.operands[1]))
    return range(start, bound) if start is not None and bound is not None and by == 1 else None


def _guard(loop: ir.OpView, trips: int) -> None:
    """Writes the loop again with one more carry, which counts."""
    counter = ir.RankedTensorType.get([], ir.IntegerType.get_signless(32))
    with ir.InsertionPoint(loop):
        operands = [*loop.operands, _integer(0, counter)]
        guarded = ir.Operation.create("stablehlo.while", [x.type for x in operands], operands, regions=2)
    for old, new in zip(loop.regions, guarded.regions, strict=True):
        old.blocks[0].append_to(new)
    counts = [region.blocks[0].add_argument(counter, loop.location) for region in guarded.regions]
    test, results = map(_last, guarded.regions)
    with ir.InsertionPoint(test):
        is_early = stablehlo.compare(counts[0], _integer(trips, counter), stablehlo.ComparisonDirectionAttr.get("LT"))
        test.operands[0] = stablehlo.and_(test.operands[0], is_early)
    with ir.InsertionPoint(results):
        stablehlo.return_([*results.operands, stablehlo.add(counts[1], _integer(1, counter))])
    results.operation.erase()
    for old, new in zip(loop.results, guarded.results, strict=False):
        old.replace_all_uses_with(new)
    loop.operation.erase()


def _last(region: ir.Region) -> ir.OpView:
    operations = region.blocks[0].operations
    return operations[len(operations) - 1]


def _is(owner: object, name: str) -> bool:
    return isinstance(owner, ir.OpView) and query.name_of(owner) == name


def _value(value: ir.Value) -> int | None:
    is_integer = isinstance(value.type.element_type, ir.IntegerType)
    is_constant = isinstance(value.owner, ir.OpView) and query.is_constant(value.owner)
    return value.owner.attributes["value"].get_splat_value().value if is_integer and is_constant else None


def _integer(number: int, tensor: ir.RankedTensorType) -> ir.Value:
    return stablehlo.constant(ir.DenseElementsAttr.get_splat(tensor, ir.IntegerAttr.get(tensor.element_type, number)))
