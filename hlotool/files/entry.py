"""Gives a module what XLA expects and a file may lack: a function named main, and a count of devices."""

import re
from math import prod

import numpy as np
from jaxlib.mlir import ir

from hlotool.errors import HlotoolError
from hlotool.files import limits
from hlotool.files.content import HOW_TO_SAVE
from hlotool.ir import query

MAIN = "main"


def find(name: str, module: ir.Module, asked: str | None) -> str:
    """The function asked for, else main, else the only one that nothing calls."""
    functions = {symbol: op for symbol, op in query.symbols(module, "func.func").items() if len(op.regions[0].blocks)}
    if not functions:
        raise HlotoolError(f"{name} has no function. Save a program with:\n  {HOW_TO_SAVE}")
    if asked is not None:
        if asked.removeprefix("@") not in functions:
            raise HlotoolError(f"{name} has no function {asked}. Give --entry one of: {_listed(list(functions))}")
        return asked.removeprefix("@")
    if MAIN in functions:
        return MAIN
    called = {callee for function in functions.values() for callee in limits.callees(name, function)}
    roots = [symbol for symbol in functions if symbol not in called]
    roots = [symbol for symbol in roots if not _is_private(functions[symbol])] or roots
    if len(roots) > 1:
        raise HlotoolError(f"{name} has no function named main. Choose one with --entry: {_listed(roots)}")
    return roots[0]


def swap_with_main(module: ir.Module, entry: str) -> None:
    """Swaps the names of `entry` and main, so a second call undoes the first."""
    if entry != MAIN:
        aside = f"{MAIN}.aside"
        for old, new in ((MAIN, aside), (entry, MAIN), (aside, entry)):
            if function := query.symbols(module, "func.func").get(old):
                for user in module.body.operations:
                    ir.SymbolTable.replace_all_symbol_uses(old, new, user.operation)
                ir.SymbolTable.set_symbol_name(function, new)


def make_compilable(module: ir.Module) -> None:
    """JAX wants a module to have a name, and MLIR would drop a private entry as unused."""
    if "sym_name" not in module.operation.attributes:
        module.operation.attributes["sym_name"] = ir.StringAttr.get("module", module.context)
    main = query.entry_function(module)
    if main is not None and _is_private(main):
        del main.attributes["sym_visibility"]


def declare_devices(module: ir.Module, replicas: int = 1, partitions: int = 1) -> None:
    """Infers the device counts from shardings and replica groups, for a module that does not state them."""
    attributes = module.operation.attributes
    if "mhlo.num_partitions" in attributes or "mhlo.num_replicas" in attributes:
        return
    partitions = max(partitions, query.device_counts(module)[1])
    for op in query.nested(module.operation):
        for role in ("mhlo.sharding", "arg_attrs", "res_attrs"):
            if role in op.attributes:
                grids = re.findall(r"devices=\[([\d,]+)\]", str(op.attributes[role]))
                partitions = max([partitions, *(prod(map(int, grid.split(","))) for grid in grids)])
    spanned = {True: 1, False: 1}  # by collectives with a channel, and without
    for op in query.nested(module.operation):
        for role in ("replica_groups", "source_target_pairs"):
            if role in op.attributes and isinstance(table := op.attributes[role], ir.DenseIntElementsAttr):
                channel = "channel_handle" in op.attributes
                spanned[channel] = max(spanned[channel], int(np.array(table).max(initial=0)) + 1)
    replicas = max(replicas, spanned[False])
    if partitions == 1:
        partitions = max(spanned[True] // replicas, 1)
    if replicas * partitions > 1:
        i32 = ir.IntegerType.get_signless(32, module.context)
        attributes["mhlo.num_partitions"] = ir.IntegerAttr.get(i32, partitions)
        attributes["mhlo.num_replicas"] = ir.IntegerAttr.get(i32, replicas)


def _is_private(function: ir.OpView) -> bool:
    return "sym_visibility" in function.attributes and function.attributes["sym_visibility"].value != "public"


def _listed(symbols: list[str]) -> str:
    return ", ".join(symbols[:10]) + (", ..." if len(symbols) > 10 else "")
