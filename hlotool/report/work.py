"""Estimates what the ops of a compiled program cost, for where no clock can tell. The unit is a byte of memory."""

import re
from collections.abc import Iterator
from math import log2, prod, sqrt

from hlotool.target import Costs
from hlotool.xla.hlo import traffic
from hlotool.xla.hlo.parser import Computation, Instruction, Module
from hlotool.xla.hlo.traffic import Launch

_TRANSCENDENTAL = ("atan2", "cbrt", "cosine", "erf", "exponential", "log", "logistic", "power", "sine", "tan", "tanh")
_FLOPS = {
    **dict.fromkeys((*_TRANSCENDENTAL, "exponential-minus-one", "log-plus-one"), 20),
    **dict.fromkeys(("divide", "remainder", "rsqrt", "sqrt"), 4),
    **dict.fromkeys(("broadcast", "iota", "reshape"), 0),
}


def of_launch(launch: Launch, hlo: Module, holder: Computation, costs: Costs) -> float:
    """Over all its repeats."""
    if launch.wire is not None:
        return launch.repeats * (costs.first_collective + costs.wire_byte * launch.wire)
    is_own_op = launch.op and not launch.opcode.startswith("fft-")
    flops = sum(each for _, each in arithmetic(launch.op, hlo, holder)) if launch.op and is_own_op else 0
    return launch.repeats * (costs.kernel + sum(touch.bytes for touch in launch.touches) + costs.flop * flops)


def arithmetic(op: Instruction, hlo: Module, holder: Computation) -> Iterator[tuple[Instruction, float]]:
    """The ops inside a fusion, loop or call, or else the op itself, each with its FLOPs over all trips."""
    if callees := op.callees("calls") if op.opcode == "fusion" else traffic.bodies_run_by(op):
        trips = 1 if (known := traffic.trip_count(op)) is None else known
        for body in (hlo.computations[name] for name in callees):
            for inner in body.values():
                yield from ((leaf, trips * flops) for leaf, flops in arithmetic(inner, hlo, body))
    elif not traffic.moves_nothing(op):
        yield op, _flops(op, [holder[name] for name in op.operands])


def elements(op: Instruction) -> int:
    return prod(_sizes(op))


def _sizes(op: Instruction) -> list[int]:
    """Of its first array."""
    return [int(size) for size in re.findall(r"\d+", op.shape.partition("[")[2].partition("]")[0])]


def _flops(op: Instruction, operands: list[Instruction]) -> float:
    count = elements(op)
    match op.opcode:
        case "dot":
            return 2 * sqrt(count * elements(operands[0]) * elements(operands[1]))  # too high if it is batched
        case "convolution":
            features = dict(zip(op.find(r"dim_labels=\w+_(\w+)") or "", _sizes(operands[1]), strict=False)).get("o")
            return 2 * count * elements(operands[1]) / (features or 1)
        case "fft":
            return 5 * count * log2(_product(op.find(r"fft_length=\{([^}]*)")) or 1)
        case "sort":
            return 20 * count * log2(count or 1)
        case "reduce-window":
            return count * _product(op.find(r"window=\{size=(\S+)"))
        case "reduce":
            return elements(operands[0])
        case "dynamic-update-slice" | "scatter":
            return elements(operands[-1 if op.opcode == "scatter" else 1])
    return count * _FLOPS.get(op.opcode, 1)


def _product(numbers: str | None) -> int:
    return prod(map(int, re.findall(r"\d+", numbers or "")))
