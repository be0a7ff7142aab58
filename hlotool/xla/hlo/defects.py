"""Faults of XLA, most of which show in its output, so that no rewrite is chosen that runs into one."""

import re

import jaxlib.version

from hlotool.xla.hlo import parser
from hlotool.xla.hlo.parser import Computation, Instruction

# Releases between 0.10.2, which misplaces updates along a sharded axis, and this one have not been cleared.
PARTITIONS_SCATTERS = jaxlib.version.__version_info__ >= (0, 12, 1)
FUSES_ACROSS_BARRIERS = jaxlib.version.__version_info__ < (0, 12, 1)  # on the CPU


def has_unrunnable_fft(module: parser.Module) -> bool:
    """The runtime refuses an FFT that is not row-major, and layout assignment does not always ensure it."""
    return any(
        not (_is_row_major(op) and _is_row_major(body[op.operands[0]]))
        for body in module.computations.values()
        for op in body.values()
        if op.opcode == "fft"
    )


def self_overwriting_fusions(module: parser.Module) -> int:
    """Counts kernels that update an array in place while reading it. They can read what they just wrote."""
    fusions = (op for body in module.computations.values() for op in body.values() if op.opcode == "fusion")
    return sum(_reads_what_it_updates(module.computations[op.callees("calls")[0]]) for op in fusions)


def _is_row_major(op: Instruction) -> bool:
    layout = re.search(r"\{([\d,]+)", op.shape)
    minor_to_major = [int(axis) for axis in layout[1].split(",")] if layout else []
    return minor_to_major == sorted(minor_to_major, reverse=True)


def _reads_what_it_updates(body: Computation) -> bool:
    sources: dict[str, set[str]] = {}
    for op in body.values():
        own = {op.name} if op.opcode == "parameter" else set()
        sources[op.name] = own.union(*(sources[operand] for operand in op.operands))
        if op.opcode == "dynamic-update-slice":
            array = body[op.operands[0]]
            while array.opcode in ("bitcast", "dynamic-update-slice"):
                array = body[array.operands[0]]
            if array.name in sources[op.operands[1]]:
                return True
    return False
