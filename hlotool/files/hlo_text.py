"""Checks HLO text that did not come straight from XLA, so that its other readers may trust it."""

import re
from math import prod

from hlotool.errors import HlotoolError
from hlotool.files import limits
from hlotool.files.content import line_at
from hlotool.xla.hlo import parser, traffic
from hlotool.xla.hlo.parser import Computation, Instruction

_LONG_NUMBER = re.compile(rb'(?:[=\[{(,\s]|"n":")\d{40}|(?<!\d)\d{4000}')
# Device lists that are written as their sizes, and that readers expand.
_DEVICE_GRID = re.compile(rb"(?:<=|devices=|device_ids=\(|replica_groups=(?:mesh)?)\[([^\[\]]*+)\]")
_GRID_SIZE = re.compile(rb"'[^']*+'|(\d+)")
_MOST_AXES = 32
_SIZES = re.compile(r"(?:(?:(?:<=)?\d+|\?),?)*+")
_WORD = re.compile(r"\w{64}")
_FEWEST_ARRAYS = {"slice": 1, "dynamic-slice": 1, "dynamic-update-slice": 2}
_LARGEST_INTEGER = (1 << 63) - 1  # XLA's


def check_sizes(name: str, text: bytes) -> None:
    """Refuses huge numbers and device lists. It must run before any parser, which would expand them."""
    if number := _LONG_NUMBER.search(text):
        raise HlotoolError(f"{name}:{line_at(text, number.end())}: a number is too long for HLO. Dump it again.")
    for grid in _DEVICE_GRID.finditer(text):
        sizes = [max(int(size), 1) for size in _GRID_SIZE.findall(grid[1]) if size]
        if len(sizes) > _MOST_AXES or prod(sizes) > limits.DEVICES:
            raise HlotoolError(
                f"{name}:{line_at(text, grid.start())}: a list of devices is over the limit of {limits.DEVICES} "
                f"devices on {_MOST_AXES} axes."
            )


def check_compiled(name: str, text: str) -> None:
    """Checks that every name resolves, that calls do not explode, and that every count fits a float."""
    try:
        module = parser.parse(text)
        for symbol, body in module.computations.items():
            _check_computation(symbol, body, module)
    except HlotoolError as error:
        raise HlotoolError(f"{name} is not valid HLO: {error}. Dump it again.") from None
    bodies = module.computations
    calls = {symbol: [x for op in body.values() for x in op.callees()] for symbol, body in bodies.items()}
    expanded: dict[str, int] = {}
    repeats: dict[str, int] = {}
    most = limits.REPEATED_OPS + sum(map(len, bodies.values()))
    for symbol in limits.callees_first(name, calls, limits.REGIONS, "%"):
        expanded[symbol] = len(bodies[symbol]) + sum(expanded[callee] for callee in calls[symbol])
        trips = ((traffic.trip_count(op) or 1) * repeats[x] for op in bodies[symbol].values() for x in op.callees())
        repeats[symbol] = max(trips, default=1)
        if expanded[symbol] > most:
            raise HlotoolError(f"{name}: its calls repeat over {limits.REPEATED_OPS:,} ops, the limit. Use loops.")
        if repeats[symbol] > _LARGEST_INTEGER**2:
            raise HlotoolError(f"{name}: the loops of %{symbol} have more trips than can be counted.")


def _check_computation(symbol: str, body: Computation, module: parser.Module) -> None:
    if not body:
        raise HlotoolError(f"%{symbol} is empty")
    defined = set()
    for op in body.values():
        missing = [x for x in op.operands if x not in defined]
        missing += [x for x in op.callees() if x not in module.computations]
        if missing:
            raise HlotoolError(f"%{op.name} uses %{missing[0]}, which is not defined")
        if not _has_possible_shape(op):
            raise HlotoolError(f"%{op.name} has an impossible shape")
        arrays = sum(len(body[operand].buffers) == 1 for operand in op.operands[:2])
        if arrays < _FEWEST_ARRAYS.get(op.opcode, 0) or (op.opcode == "fusion" and not op.callees("calls")):
            raise HlotoolError(f"%{op.name} is incomplete")
        defined.add(op.name)


def _has_possible_shape(op: Instruction) -> bool:
    arrays = re.findall(r"\[([^\[\]]*+)\]", op.shape)
    if _WORD.search(op.shape) or not all(_SIZES.fullmatch(sizes) and sizes.count(",") < 1000 for sizes in arrays):
        return False
    return all(size <= _LARGEST_INTEGER for size in op.buffers)
