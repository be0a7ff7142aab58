"""Bounds on input. Past them MLIR and XLA would exhaust the memory or the stack."""

import graphlib
import re
from collections.abc import Collection, Mapping

import numpy as np
from jaxlib.mlir import ir

from hlotool.errors import HlotoolError
from hlotool.ir import query
from hlotool.ir.inlining import MOST_EXPANDED, Inlining

FILE_BYTES = 4 << 30
STREAM_BYTES = 2 << 30  # from a pipe, or after decompression
BRACKETS = 1000
REGIONS = 100
CALLS = 64
DEVICES = 1 << 14
REPEATED_OPS = 200_000  # in compiled HLO, where a computation is counted anew for each call

_NO_BRACKETS = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|//[^\n]*|->|[<>]=')
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"([{<")], _STEPS[list(b")]}>")] = 1, -1
_CHUNK = 1 << 22


def too_large(name: str, limit: int, how: str = "") -> HlotoolError:
    return HlotoolError(
        f"{name} is over the limit of {limit / (1 << 30):g} GiB{how}. "
        "Pass large arrays to the function as arguments, so that they are not saved as constants."
    )


def check_brackets(name: str, text: bytes) -> int:
    """Returns how many are left open at the end."""
    code = np.frombuffer(_NO_BRACKETS.sub(b"", text), np.uint8)
    depth = 0
    for start in range(0, len(code), _CHUNK):
        depths = depth + np.cumsum(_STEPS[code[start : start + _CHUNK]], dtype=np.int64)
        if depths.max() > BRACKETS:
            line = np.count_nonzero(code[: start + np.argmax(depths > BRACKETS)] == ord("\n")) + 1
            raise HlotoolError(
                f"{name}:{line}: brackets nest deeper than the limit of {BRACKETS}. Flatten the program."
            )
        depth = int(depths[-1])
    return depth


def check_nesting(name: str, module: ir.Module) -> None:
    functions = query.symbols(module, "func.func")
    calls = {symbol: callees(name, function) & functions.keys() for symbol, function in functions.items()}
    callees_first(name, calls, CALLS, "@")


def check_expansion(name: str, module: ir.Module) -> None:
    if Inlining(module).explodes():
        raise HlotoolError(
            f"{name}: its calls expand to more than the limit of {MOST_EXPANDED:,} ops. Use a loop for repeated work."
        )


def callees_first(name: str, calls: Mapping[str, Collection[str]], deepest: int, sigil: str) -> list[str]:
    """Refuses recursion, and calls that nest too deeply."""
    depths: dict[str, int] = {}
    try:
        for symbol in graphlib.TopologicalSorter(calls).static_order():
            depths[symbol] = 1 + max((depths[callee] for callee in calls[symbol]), default=0)
    except graphlib.CycleError as cycle:
        symbol = sigil + cycle.args[1][0]
        raise HlotoolError(f"{name}: {symbol} is recursive, which XLA cannot run. Use a loop.") from None
    if max(depths.values(), default=0) > deepest:
        raise HlotoolError(f"{name}: calls nest deeper than the limit of {deepest}. Flatten the program.")
    return list(depths)


def callees(name: str, function: ir.OpView) -> set[str]:
    """Walks without recursion, and refuses regions that nest too deeply for the walks that recurse."""
    found, pending = set(), [(function, 0)]
    while pending:
        operation, depth = pending.pop()
        if depth > REGIONS:
            raise HlotoolError(f"{name}: regions nest deeper than the limit of {REGIONS}. Flatten the program.")
        role = query.CALLEE_ROLES.get(query.name_of(operation))
        if role:
            found.add(operation.attributes[role].value)
        pending += [(op, depth + 1) for region in operation.regions for block in region for op in block]
    return found
