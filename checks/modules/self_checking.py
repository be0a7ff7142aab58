"""Turns a module that checks itself into one that XLA can run: it returns what its checks would compare."""

from collections.abc import Sequence

from jaxlib.mlir import ir

from checks.modules.comparisons import COMPARISONS
from checks.modules.verdict import Skipped
from hlotool.ir import query


def checks_in(module: ir.Module) -> list[str]:
    """Raises `Skipped` for checks that cannot be moved out of the module."""
    calls = _checks(module.operation)
    if calls and len(_body(module).arguments):
        raise Skipped("it has checks, and arguments with no values", "")
    for call in calls:
        if query.call_target(call) not in COMPARISONS or (len(call.operands), len(call.results)) != (2, 0):
            raise Skipped("it has an unknown check", str(query.call_target(call)))
        if call.operation.parent != _body(module).owner.operation:
            raise Skipped("it has a check outside the body of main", "")
    return [str(query.call_target(call)) for call in calls]


def as_written(module: ir.Module) -> ir.Module:
    """Returns each check's actual and expected value, then the data that `with_arguments` takes."""
    copy = query.copy_of(module)
    _return_compared(copy, [result for call in _data_calls(copy) for result in call.results])
    return copy


def with_arguments(module: ir.Module) -> ir.Module | None:
    """Data arrives at run time, so that XLA cannot fold the program away. None if no function supplies any."""
    copy = query.copy_of(module)
    if not (calls := _data_calls(copy)):
        return None
    for call in calls:
        for result in call.results:
            result.replace_all_uses_with(_body(copy).add_argument(result.type, call.location))
        call.operation.erase()
    _return_compared(copy, [])
    return copy


def result_shapes(module: ir.Module) -> list[tuple[int, ...]]:
    return [tuple(result.shape) for result in _body(module).owner.attributes["function_type"].value.results]


def _return_compared(module: ir.Module, also: Sequence[ir.Value]) -> None:
    body, calls = _body(module), _checks(module.operation)
    results = [*(operand for call in calls for operand in call.operands), *also]
    for operation in (*calls, list(body.operations)[-1]):
        operation.operation.erase()
    attributes = body.owner.attributes
    with module.context, body.owner.location, ir.InsertionPoint(body):
        ir.Operation.create("func.return", operands=results)
        signature = ir.FunctionType.get([x.type for x in body.arguments], [x.type for x in results])
        attributes["function_type"] = ir.TypeAttr.get(signature)
    for notes in ("arg_attrs", "res_attrs"):
        if notes in attributes:
            del attributes[notes]
    module.operation.verify()


def _data_calls(module: ir.Module) -> list[ir.OpView]:
    """Those of functions that only hold constants."""
    holders = {
        name
        for name, function in query.symbols(module, "func.func").items()
        if not function.attributes["function_type"].value.inputs
        and all(query.is_constant(op) or query.name_of(op) == "func.return" for op in query.nested(function))
    }
    calls = (op for op in _body(module).operations if query.name_of(op) == "func.call")
    return [call for call in calls if call.attributes["callee"].value in holders]


def _checks(operation: ir.OpView) -> list[ir.OpView]:
    return [op for op in query.nested(operation) if (query.call_target(op) or "").startswith("check.")]


def _body(module: ir.Module) -> ir.Block:
    main = query.entry_function(module)
    assert main is not None
    return main.regions[0].blocks[0]
