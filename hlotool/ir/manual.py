"""Makes a whole module from one device's program, with the signature of the module it was partitioned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxlib.mlir import ir, passmanager

from hlotool.errors import Declined
from hlotool.ir import branches, names, query
from hlotool.ir.meshes import meshes_of

Values = list[ir.Value]
_BODY = "per_device"
_IMPORT_NOTES = ("mhlo.sharding", "sdy.sharding", "result_layout", "xla_shape", "mhlo.original_value")
_PARTITIONER_NOTES = ("is_spmd_generated", "xla.sdy.")
# The importer gives XLA's own spelling of these, which no pass knows and other tools cannot read.
_AS_CHLO = {
    "mhlo.topk": "chlo.top_k",
    **{f"mhlo.{name}": f"chlo.{name}" for name in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh")},
}


@dataclass(frozen=True)
class Tiling:
    """How an array is cut over devices."""

    tiles: np.ndarray  # [device, axis]: which tile each device holds
    gspmd: str


def check_groups(imported: ir.Module, expected: frozenset[tuple[str, tuple[tuple[int, ...], ...]]]) -> None:
    """Declines unless the imported collectives have exactly the groups that XLA had."""
    found = set()
    for operation in query.nested(imported.operation):
        if "replica_groups" in operation.attributes:
            groups = operation.attributes["replica_groups"]
            if not isinstance(groups, ir.DenseIntElementsAttr):
                raise Declined("the import did not keep the replica groups as a table")
            rows = tuple(tuple(int(id_) for id_ in row if id_ >= 0) for row in np.array(groups)) if len(groups) else ()
            found.add((query.name_of(operation).partition(".")[2].replace("_", "-"), rows))
    if found != expected:
        raise Declined("the import changed the replica groups")


def wrap(imported: ir.Module, original: ir.Module, inputs: Sequence[Tiling], outputs: Sequence[Tiling]) -> ir.Module:
    main = query.entry_function(original)
    assert main is not None
    signature = main.attributes["function_type"].value
    with original.context, main.location:
        body = _tidied(imported)
        if not meshes_of(original) and any(map(_branches_for_effect, query.nested(imported.operation))):
            raise Declined("a callback runs on one device only, which GSPMD cannot express in a manual region")
        if not branches.Branches(original).all_that_may_meet():
            branches.mark_uniform(imported)
        local = body.attributes["function_type"].value
        if (len(local.inputs), len(local.results)) != (len(signature.inputs), len(signature.results)):
            raise Declined("the import changed the number of arguments or results")
        module = query.emptied(original)
        with ir.InsertionPoint(module.body):
            for mesh in query.symbols(original, "sdy.mesh").values():
                mesh.operation.clone()
            function = ir.Operation.create("func.func", attributes=query.attributes_of(main), regions=1)
            for callee in query.symbols(imported, "func.func").values():
                callee.operation.clone()
        block = function.regions[0].blocks.append(*signature.inputs)
        with ir.InsertionPoint(block):
            call = (list(block.arguments), signature, local, [*inputs, *outputs])
            results = _with_shardy(*call, original) if meshes_of(original) else _with_gspmd(*call)
            ir.Operation.create("func.return", operands=results)
        passmanager.PassManager.parse("builtin.module(symbol-dce)").run(module.operation)
    return module


def _branches_for_effect(operation: ir.OpView) -> bool:
    """GSPMD spreads the manual sharding along values, so it never reaches a branch that has no result."""
    return query.name_of(operation) in ("stablehlo.if", "stablehlo.case") and not len(operation.results)


def _tidied(imported: ir.Module) -> ir.OpView:
    """Removes what the partitioner and the importer left behind, and returns the renamed entry function."""
    for operation in list(query.nested(imported.operation)):
        if query.name_of(operation) == "mhlo.copy":
            operation.result.replace_all_uses_with(operation.operands[0])
            operation.operation.erase()
            continue
        attributes = query.attributes_of(operation)
        for name in attributes.keys() & _IMPORT_NOTES:
            if query.name_of(operation) != "stablehlo.custom_call" or name.endswith(".sharding"):
                del operation.attributes[name]
        notes = attributes.get("mhlo.frontend_attributes")
        if notes is not None and all(note.name.startswith(_PARTITIONER_NOTES) for note in notes):
            del operation.attributes["mhlo.frontend_attributes"]
        if query.name_of(operation) == "func.func":
            for name in attributes.keys() & {"arg_attrs", "res_attrs"}:
                del operation.attributes[name]
        if query.name_of(operation) in _AS_CHLO:
            _respell(operation)
    body = query.entry_function(imported)
    assert body is not None
    body.attributes["sym_name"] = ir.StringAttr.get(_BODY)
    body.attributes["sym_visibility"] = ir.StringAttr.get("private")
    return body


def _respell(operation: ir.OpView) -> None:
    attributes = query.attributes_of(operation)
    largest = attributes.pop("largest", None)
    if attributes.keys() - {"k", "is_stable"} or (largest is not None and not largest.value):
        return
    name, result_types = _AS_CHLO[query.name_of(operation)], [result.type for result in operation.results]
    with ir.InsertionPoint(operation), operation.location:
        respelled = ir.Operation.create(name, result_types, list(operation.operands), attributes)
    for old, new in zip(operation.results, respelled.results, strict=True):
        old.replace_all_uses_with(new)
    operation.operation.erase()


def _call_body(arguments: Values, local: ir.FunctionType) -> Values:
    callee = {"callee": ir.FlatSymbolRefAttr.get(_BODY)}
    return list(ir.Operation.create("func.call", local.results, arguments, callee).results)


def _with_shardy(
    arguments: Values, whole: ir.FunctionType, local: ir.FunctionType, tilings: list[Tiling], original: ir.Module
) -> Values:
    ranks = [getattr(value_type, "rank", 0) for value_type in (*local.inputs, *local.results)]
    for mesh in meshes_of(original).values():
        if mesh.devices.size != query.device_counts(original)[1]:
            continue
        found = (mesh.spec_of(tiling.tiles, rank) for tiling, rank in zip(tilings, ranks, strict=True))
        if len(specs := [spec for spec in found if spec is not None]) == len(tilings):
            attributes = mesh.manual_attributes(specs[: len(arguments)], specs[len(arguments) :])
            computation = ir.Operation.create("sdy.manual_computation", whole.results, arguments, attributes, regions=1)
            block = computation.regions[0].blocks.append(*local.inputs)
            with ir.InsertionPoint(block):
                ir.Operation.create("sdy.return", operands=_call_body(list(block.arguments), local))
            return list(computation.results)
    raise Declined("no one mesh describes all its arguments and results")


def _with_gspmd(arguments: Values, whole: ir.FunctionType, local: ir.FunctionType, tilings: list[Tiling]) -> Values:
    inputs, outputs = tilings[: len(arguments)], tilings[len(arguments) :]

    def annotate(target: str, value: ir.Value, value_type: ir.Type, sharding: str) -> ir.Value:
        attributes = {"call_target_name": ir.StringAttr.get(target), "mhlo.sharding": ir.StringAttr.get(sharding)}
        return ir.Operation.create("stablehlo.custom_call", [value_type], [value], attributes).result

    blocks = [
        annotate(names.ENTER_MANUAL, annotate("Sharding", value, value.type, tiling.gspmd), block_type, "{manual}")
        for value, tiling, block_type in zip(arguments, inputs, local.inputs, strict=True)
    ]
    return [
        annotate(names.LEAVE_MANUAL, annotate("Sharding", value, value.type, "{manual}"), whole_type, tiling.gspmd)
        for value, tiling, whole_type in zip(_call_body(blocks, local), outputs, whole.results, strict=True)
    ]
